//! One version of a model, and what its instances share.

use crate::api::{self, Handle};
use crate::configuration::{self, Configuration};
use crate::error::{Error, Result, check, log};
use crate::settings::Settings;
use migx_loader::{Bundle, Device, Options, Session};
use serde_json::Value;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub struct Model {
    pub configuration: Configuration,
    pub options: Options,
    name: String,
    bundle: Bundle,
    /// One for each device, with the device that was asked for. Instances keep them alive.
    sessions: Mutex<Vec<(Option<Device>, Weak<Session>)>>,
}

impl Model {
    /// # Safety
    ///
    /// The handle is of a model that Triton is initialising.
    pub unsafe fn load(handle: Handle) -> Result<Self> {
        let (mut backend, mut backend_message, mut may_complete) = (null_mut(), null_mut(), false);
        // SAFETY: the caller's promise. The back end owns its message.
        unsafe {
            check(api::TRITONBACKEND_ModelBackend(handle, &mut backend))?;
            check(api::TRITONBACKEND_BackendConfig(backend, &mut backend_message))?;
            check(api::TRITONBACKEND_ModelAutoCompleteConfig(handle, &mut may_complete))?;
            let mut json = read_configuration(handle)?;
            let settings = Settings::read(&json_of(backend_message)?, &json)?;
            let bundle = settings.open(&bundle_path(handle, &json)?)?;
            if may_complete {
                configuration::complete(&mut json, &bundle, !settings.forbids_batching)?;
            }
            let configuration = Configuration::check(&json, &bundle)?;
            if may_complete {
                write_configuration(handle, &json)?;
            }
            let name = json["name"].as_str().unwrap_or_default().into();
            Ok(Self {
                configuration,
                options: settings.options,
                name,
                bundle,
                sessions: Mutex::default(),
            })
        }
    }

    /// Instances on one device share a session, and so its weights and kernels.
    pub fn session(&self, device: Option<Device>) -> Result<Arc<Session>> {
        let mut options = self.options.clone();
        if let (Some(own), Some(set)) = (device, options.device)
            && own != set
        {
            return Err(Error::argument(format!(
                "the instance group is on {own}, but device is set to {set}; use KIND_MODEL"
            )));
        }
        options.device = device.or(options.device);
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        let suitable = sessions.iter().find_map(|(asked, session)| {
            session.upgrade().filter(|it| [*asked, Some(it.device())].contains(&options.device))
        });
        if let Some(session) = suitable {
            return Ok(session);
        }
        // SAFETY: Triton runs any library that it finds in a model repository, so the bundles there
        // have that trust too.
        let session = Arc::new(unsafe { Session::new(&self.bundle, &options) }?);
        let (target, device) = (session.target(), session.device());
        log(api::LOG_INFO, &format!("{}: loaded {target} on {device}", self.name));
        sessions.push((options.device, Arc::downgrade(&session)));
        Ok(session)
    }
}

/// # Safety
///
/// The message is alive.
unsafe fn json_of(message: Handle) -> Result<Value> {
    let (mut text, mut bytes) = (null(), 0);
    // SAFETY: the message owns the text.
    let text = unsafe {
        check(api::TRITONSERVER_MessageSerializeToJson(message, &mut text, &mut bytes))?;
        std::slice::from_raw_parts(text, bytes)
    };
    serde_json::from_slice(text).map_err(|error| Error::internal(format!("Triton's JSON: {error}")))
}

/// # Safety
///
/// The model is alive.
unsafe fn read_configuration(model: Handle) -> Result<Value> {
    let mut message = null_mut();
    // SAFETY: the message is ours to read and to delete.
    unsafe {
        check(api::TRITONBACKEND_ModelConfig(model, api::CONFIG_VERSION, &mut message))?;
        let json = json_of(message);
        check(api::TRITONSERVER_MessageDelete(message)).and(json)
    }
}

/// # Safety
///
/// Triton is initialising the model.
unsafe fn write_configuration(model: Handle, json: &Value) -> Result {
    let (text, mut message) = (json.to_string(), null_mut());
    // SAFETY: the message copies the text, and is ours to delete.
    unsafe {
        check(api::TRITONSERVER_MessageNewFromSerializedJson(
            &mut message,
            text.as_ptr(),
            text.len(),
        ))?;
        let written = check(api::TRITONBACKEND_ModelSetConfig(model, api::CONFIG_VERSION, message));
        check(api::TRITONSERVER_MessageDelete(message)).and(written)
    }
}

/// # Safety
///
/// The model is alive.
unsafe fn bundle_path(model: Handle, json: &Value) -> Result<PathBuf> {
    let (mut folder, mut version) = (null(), 0);
    // SAFETY: the model owns the name of its folder.
    let folder = unsafe {
        check(api::TRITONBACKEND_ModelRepository(model, &mut 0, &mut folder))?;
        check(api::TRITONBACKEND_ModelVersion(model, &mut version))?;
        Path::new(OsStr::from_bytes(CStr::from_ptr(folder).to_bytes()))
    };
    let file = json["default_model_filename"].as_str().filter(|name| !name.is_empty());
    Ok(folder.join(version.to_string()).join(file.unwrap_or("model.migx")))
}
