//! The driver doubles refuse what real drivers refuse, and are as lazy as those may be.

use libloading::Library;
use migx_finish::{Job, Toolchain, default_options};
use migx_format::Target;
use migx_tests::prelude::*;

const KERNEL: &str =
    "extern \"C\" __global__ __launch_bounds__(64) void entry(int* data, long count) {
    data[threadIdx.x] = count;
}";

/// The double of the CUDA driver, with a context, a stream, a kernel and 256 bytes.
struct Driver {
    library: Library,
    stream: usize,
    module: usize,
    function: usize,
    memory: usize,
}

impl Driver {
    fn new() -> Self {
        // SAFETY: the double does nothing on being loaded.
        let library = unsafe { Library::new(std::env::var("MIGX_CUDA_DRIVER").unwrap()) }.unwrap();
        let mut driver = Self { library, stream: 0, module: 0, function: 0, memory: 0 };
        let target = Target::Cuda(80);
        let toolchain = Toolchain::find(&target, &Default::default()).unwrap();
        let code =
            toolchain.compile(&Job::new("entry", KERNEL, &default_options(&target))).unwrap();

        assert_eq!(driver.call("cuMemFree_v2", &[0]), 3);
        assert_eq!(driver.call("cuInit", &[0]), 0);
        assert_eq!(driver.call("cuMemFree_v2", &[0]), 201);
        let context = driver.make("cuDevicePrimaryCtxRetain", &[0]);
        assert_eq!(driver.call("cuCtxSetCurrent", &[context]), 0);
        driver.stream = driver.make("cuStreamCreate", &[1]);
        driver.module = driver.make("cuModuleLoadData", &[code.object.as_ptr() as usize]);
        driver.function =
            driver.make("cuModuleGetFunction", &[driver.module, c"entry".as_ptr() as usize]);
        driver.memory = driver.make("cuMemAlloc_v2", &[256]);
        driver
    }

    fn call(&self, name: &str, arguments: &[usize]) -> i32 {
        type W = usize;
        type Function = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W) -> i32;
        let [a, b, c, d, e, f, g, h, i, j, k] =
            std::array::from_fn(|it| *arguments.get(it).unwrap_or(&0));
        // SAFETY: every parameter is an integer or a pointer, which the C convention passes as a
        // word, and it lets a callee ignore the words after its last.
        unsafe {
            self.library.get::<Function>(name.as_bytes()).unwrap()(a, b, c, d, e, f, g, h, i, j, k)
        }
    }

    fn make(&self, name: &str, arguments: &[usize]) -> usize {
        let mut made = 0;
        assert_eq!(self.call(name, &[&[&raw mut made as usize], arguments].concat()), 0, "{name}");
        made
    }

    fn launch(&self, grid: [usize; 2], threads: usize, shared_bytes: usize) -> i32 {
        let values = [self.memory, 7];
        let pointers = [&raw const values[0], &raw const values[1]];
        let geometry = [self.function, grid[0], grid[1], 1, threads, 1, 1, shared_bytes];
        self.call(
            "cuLaunchKernel",
            &[&geometry[..], &[self.stream, pointers.as_ptr() as usize]].concat(),
        )
    }
}

#[test]
fn misuse_is_refused_and_reported() {
    let Some(device) = Device::double("sm_80") else { return };
    if let Some(outcome) = device.run_test_again() {
        for complaint in ["a size is zero", "out of bounds", "not a live module", "leak: 1"] {
            assert!(outcome.stderr.contains(complaint), "{complaint}: {outcome}");
        }
        return;
    }
    let driver = Driver::new();
    let Driver { stream, memory, .. } = driver;
    assert_eq!(driver.launch([0, 1], 64, 0), 1);
    assert_eq!(driver.launch([1, 65_536], 64, 0), 1);
    assert_eq!(driver.launch([1, 1], 65, 0), 1);
    assert_eq!(driver.launch([1, 1], 64, 49 << 10), 1);
    assert_eq!(driver.launch([1, 1], 64, 0), 0);

    // A copy to pinned memory happens only when the stream is waited for.
    let pinned = driver.make("cuMemHostAlloc", &[512, 0]);
    // SAFETY: the memory is allocated, and never freed.
    let last_word = || unsafe { (pinned as *const i32).add(63).read_volatile() };
    assert_eq!(driver.call("cuMemcpyDtoHAsync_v2", &[pinned, memory, 257, stream]), 1);
    assert_eq!(driver.call("cuMemcpyDtoHAsync_v2", &[pinned, memory, 256, stream]), 0);
    assert_eq!(last_word(), -1);
    assert_eq!(driver.call("cuStreamSynchronize", &[stream]), 0);
    assert_eq!(last_word(), 7);

    assert_eq!(driver.call("cuMemFree_v2", &[memory]), 0);
    assert_eq!(driver.call("cuMemFree_v2", &[memory]), 1);
    assert_eq!(driver.launch([1, 1], 64, 0), 0);
    assert_eq!(driver.call("cuStreamSynchronize", &[stream]), 719);
    assert_eq!(driver.call("cuModuleUnload", &[driver.module]), 0);
    assert_eq!(driver.launch([1, 1], 64, 0), 400);
}
