//! CPU code that the application has linked, so that none is mapped executable at run time.

use crate::backend::Function;
use crate::{Error, ErrorKind, Result};
use migx_format::linked::{Head, MAGIC, Placement};
use migx_format::{Digest, Program, Span};
use std::ffi::c_void;

#[derive(Clone, Copy)]
pub(crate) struct LinkedCode {
    head: usize,
    placements: &'static [Placement],
}

impl LinkedCode {
    /// # Safety
    ///
    /// As for [`Bundle::with_linked_code`](crate::Bundle::with_linked_code).
    pub unsafe fn at(code: *const c_void, bundle: Digest) -> Result<Self> {
        let head = code.cast::<Head>();
        // SAFETY: the caller's promise. The first bytes are read alone, in case it was broken.
        let is_code = !head.is_null() && head.is_aligned() && unsafe { (*head).magic } == MAGIC;
        if !is_code {
            return Err(Error::argument("this is not the symbol that `migx-aot link` defined"));
        }
        // SAFETY: the caller's promise.
        let Head { digest, count, .. } = unsafe { *head };
        if digest != bundle.0 {
            let message = format!(
                "the linked code is that of another bundle: found digest {}, expected {bundle}; \
                 run `migx-aot link` on this one",
                Digest(digest)
            );
            return Err(Error::new(ErrorKind::Digest, message));
        }
        // SAFETY: the placements follow the head, and last as long.
        let placements = unsafe { std::slice::from_raw_parts(head.add(1).cast(), count as usize) };
        Ok(Self { head: head.expose_provenance(), placements })
    }

    pub fn holds(&self, program: &Program) -> bool {
        program.kernels.iter().all(|kernel| self.function(kernel.code).is_ok())
    }

    pub fn function(&self, code: Span) -> Result<Function> {
        let found = self.placements.binary_search_by_key(&code.offset, |it| it.in_section);
        let found = found.map_err(|_| Error::malformed("a kernel is not in the linked code"))?;
        let handle = self.head + self.placements[found].from_head as usize;
        Ok(Function { handle, _owner: Box::new(()) })
    }
}
