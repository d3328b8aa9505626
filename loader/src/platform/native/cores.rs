//! How many threads a session takes by default.
//!
//! Each launch waits for its last task, so one on an efficiency core holds up all the others.

use crate::parallel;

/// The cores that the process may use, less the efficiency cores of an Arm chip.
pub(crate) fn fast_cores() -> usize {
    let allowed = parallel::cores();
    performance_cores().map_or(allowed, |cores| cores.clamp(1, allowed))
}

#[cfg(target_vendor = "apple")]
fn performance_cores() -> Option<usize> {
    let mut cores: libc::c_int = 0;
    let mut bytes = size_of_val(&cores);
    let name = c"hw.perflevel0.logicalcpu".as_ptr();
    // SAFETY: the name is a C string, and the call writes at most `bytes` bytes.
    let status = unsafe {
        libc::sysctlbyname(name, (&raw mut cores).cast(), &mut bytes, std::ptr::null_mut(), 0)
    };
    (status == 0).then_some(cores as usize)
}

#[cfg(not(target_vendor = "apple"))]
fn performance_cores() -> Option<usize> {
    let capacity = |core: usize| {
        let path = format!("/sys/devices/system/cpu/cpu{core}/cpu_capacity");
        std::fs::read_to_string(path).ok()?.trim().parse().ok()
    };
    if !cfg!(all(unix, target_arch = "aarch64")) {
        return None;
    }
    count_fast(&Vec::from_iter((0..).map_while(capacity)))
}

/// Phones have up to four kinds of core. Those with over half of the best one's capacity pay.
#[cfg(not(target_vendor = "apple"))]
fn count_fast(capacities: &[u32]) -> Option<usize> {
    let best = capacities.iter().max()?;
    Some(capacities.iter().filter(|&&capacity| capacity > best / 2).count())
}

#[cfg(all(test, not(target_vendor = "apple")))]
mod tests {
    use super::count_fast;

    #[test]
    fn efficiency_cores_are_left_out() {
        assert_eq!(count_fast(&[280, 280, 280, 855, 855, 855, 855, 1024]), Some(5));
        assert_eq!(count_fast(&[1024; 4]), Some(4));
        assert_eq!(count_fast(&[]), None);
    }
}
