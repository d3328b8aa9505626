//! NVIDIA and AMD GPUs.

use crate::backend::Backend;
use crate::{Device, Error, ErrorKind, Options, Result};
use std::sync::Arc;

pub(crate) fn open(device: Device, _options: &Options) -> Result<Arc<dyn Backend>> {
    Err(Error::new(ErrorKind::NoDevice, format!("this build has no support for {device}")))
}
