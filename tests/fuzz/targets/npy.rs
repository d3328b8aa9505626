//! Any bytes as a `.npy` file. Whatever is accepted must read the same once written out.
#![no_main]

#[path = "../../../compiler/src/tensor_file/npy.rs"]
mod npy;

use migx_format::ElementType;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    for wanted in [None, Some(ElementType::BF16), Some(ElementType::I4)] {
        let Ok(array) = npy::read(file, wanted) else { continue };
        let count: usize = array.shape.iter().product();
        assert_eq!(array.bytes.len(), count * array.element.bits().div_ceil(8));
        let written = [npy::header(array.element, &array.shape), array.bytes.clone()].concat();
        assert_eq!(npy::read(&written, Some(array.element)), Ok(array));
    }
});
