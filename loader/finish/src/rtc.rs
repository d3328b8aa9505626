//! The interface that NVRTC and hiprtc share.

use crate::Error;
use crate::job::Limits;
use crate::worker::{self, Abandoned};
use migx_libraries::Library;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

type Handle = *mut c_void;
type Strings = *const *const c_char;
type FlowCallback = unsafe extern "C" fn(*const Abandoned, *mut c_void) -> c_int;

/// The two functions that fetch one of a program's products.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    size: unsafe extern "C" fn(Handle, *mut usize) -> c_int,
    read: unsafe extern "C" fn(Handle, *mut u8) -> c_int,
}

#[derive(Clone, Copy)]
pub(crate) struct Rtc {
    tool: &'static str,
    create: unsafe extern "C" fn(
        *mut Handle,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    /// NVRTC 12.8 and later ask a callback, now and then, whether to stop.
    set_flow_callback:
        Option<unsafe extern "C" fn(Handle, FlowCallback, *const Abandoned) -> c_int>,
    log: Product,
}

/// # Safety
/// The flag must be alive.
unsafe extern "C" fn should_stop(abandoned: *const Abandoned, _: *mut c_void) -> c_int {
    // SAFETY: the caller vouches for it.
    unsafe { &*abandoned }.is_set().into()
}

fn symbol(parts: &[&str]) -> CString {
    CString::new(parts.concat()).unwrap_or_default()
}

impl Product {
    /// Looks up `{prefix}Get{name}Size` and `{prefix}Get{name}`.
    pub(crate) fn load(library: &Library, prefix: &str, name: &str) -> Result<Self, String> {
        // SAFETY: nvrtc.h and hiprtc.h declare every such pair with these types.
        unsafe {
            Ok(Self {
                size: library.function(&symbol(&[prefix, "Get", name, "Size"]))?,
                read: library.function(&symbol(&[prefix, "Get", name]))?,
            })
        }
    }

    /// # Safety
    /// `program` must be a live program of the same library.
    unsafe fn fetch(self, program: Handle) -> Option<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live, and the buffer has the size that the library asked for,
        // plus one for versions that leave the closing zero out of it.
        unsafe {
            ((self.size)(program, &mut size) == 0 && size > 0).then_some(())?;
            let mut bytes = vec![0; size + 1];
            ((self.read)(program, bytes.as_mut_ptr()) == 0).then_some(())?;
            bytes.truncate(size);
            Some(bytes)
        }
    }
}

impl Rtc {
    pub(crate) fn load(
        library: &Library,
        tool: &'static str,
        prefix: &str,
    ) -> Result<Self, String> {
        // SAFETY: nvrtc.h and hiprtc.h declare these functions with the fields' types.
        unsafe {
            Ok(Self {
                tool,
                create: library.function(&symbol(&[prefix, "CreateProgram"]))?,
                compile: library.function(&symbol(&[prefix, "CompileProgram"]))?,
                destroy: library.function(&symbol(&[prefix, "DestroyProgram"]))?,
                set_flow_callback: library.optional_function(c"nvrtcSetFlowCallback"),
                log: Product::load(library, prefix, "ProgramLog")?,
            })
        }
    }

    /// Compiles the source and returns each of the products.
    pub(crate) fn compile(
        self,
        source: &str,
        options: &[&str],
        products: Vec<Product>,
        limits: Limits,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let text = |text: &str| {
            CString::new(text).map_err(|_| Error::failed(self.tool, "its input holds a zero byte"))
        };
        let source = text(source)?;
        let options = options.iter().map(|option| text(option)).collect::<Result<Vec<_>, _>>()?;
        worker::run(self.tool, limits, move |abandoned| {
            self.compile_here(&source, &options, &products, abandoned)
        })
    }

    fn compile_here(
        self,
        source: &CStr,
        options: &[CString],
        products: &[Product],
        abandoned: &Abandoned,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = ptr::null_mut();
        // The name reaches the code object, so it is always the same.
        let name = c"kernel.cu".as_ptr();
        // SAFETY: the strings end in zeros. They and the flag outlive the program, which is used
        // only between its creation and its destruction.
        unsafe {
            let status =
                (self.create)(&mut program, source.as_ptr(), name, 0, ptr::null(), ptr::null());
            if status != 0 {
                return Err(Error::failed(
                    self.tool,
                    &format!("status {status} on creating a program"),
                ));
            }
            if let Some(set_flow_callback) = self.set_flow_callback {
                set_flow_callback(program, should_stop, abandoned);
            }
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let fetch_all = || products.iter().map(|product| product.fetch(program)).collect();
            let outputs: Option<Vec<_>> = if status == 0 { fetch_all() } else { None };
            let outputs = outputs.ok_or_else(|| {
                let log = self.log.fetch(program).unwrap_or_default();
                let log = String::from_utf8_lossy(&log);
                Error::failed(
                    self.tool,
                    &format!("status {status}\n{}", log.trim_end_matches('\0')),
                )
            });
            (self.destroy)(&mut program);
            outputs
        }
    }
}
