//! Gives kernels the default floating-point mode on every thread.
//!
//! A host program may have turned on flush-to-zero, often just by loading a library built with
//! `-ffast-math`. Outputs would then depend on which thread ran which task.

/// Round to nearest with subnormals, until it is dropped.
pub(super) struct DefaultMode(control::Word);

impl DefaultMode {
    pub fn enter() -> Self {
        let before = control::read();
        if before != control::DEFAULT {
            control::write(control::DEFAULT);
        }
        Self(before)
    }
}

impl Drop for DefaultMode {
    fn drop(&mut self) {
        if self.0 != control::DEFAULT {
            control::write(self.0);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;
    pub const DEFAULT: Word = 0x1f80;
    const EXCEPTION_FLAGS: Word = 0x3f;

    pub fn read() -> Word {
        let mut word: Word = 0;
        // SAFETY: stores MXCSR into a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word & !EXCEPTION_FLAGS
    }

    pub fn write(word: Word) {
        // SAFETY: the word is the default that Rust assumes, or the one that the thread had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack, readonly)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;
    pub const DEFAULT: Word = 0;

    pub fn read() -> Word {
        let word;
        // SAFETY: reads FPCR.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, nomem, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word is the default that Rust assumes, or the one that the thread had.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

/// WebAssembly has only the default mode, and other architectures run no CPU target.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Word = u8;
    pub const DEFAULT: Word = 0;

    pub fn read() -> Word {
        DEFAULT
    }

    pub fn write(_word: Word) {}
}
