//! Takes the place of `tools` in a loader that is built without the `finish` feature.

use super::compiler::CodeOrigin;
use crate::Options;
use migx_format::Target;
use std::sync::atomic::AtomicBool;

const REASON: &str = "this loader was built without its `finish` feature";

pub(super) struct Tools;

impl Tools {
    pub fn new(_target: Target, _options: &Options) -> Self {
        Self
    }

    pub fn are_allowed(&self) -> bool {
        false
    }

    pub fn watch_this_thread(&self) {}

    pub fn are_missing(&self) -> bool {
        true
    }

    pub fn least_driver(&self, _cancelled: &AtomicBool) -> Result<u32, String> {
        Err(REASON.into())
    }

    pub fn compile(
        &self,
        _entry: &str,
        _source: &str,
        _options: &[String],
        _cancelled: &AtomicBool,
    ) -> Result<(Vec<u8>, CodeOrigin), String> {
        Err(REASON.into())
    }
}
