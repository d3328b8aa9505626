//! A small transformer and a small convolutional network, on every kind of device.

use migx_tests::networks::{convolutional, convolutional_inputs, transformer, transformer_inputs};
use migx_tests::prelude::*;

struct Network {
    model: Model,
    sets: [Vec<Tensor>; 3],
    /// Fixes every dimension at its size in the first set.
    fixed: &'static [&'static str],
}

impl Network {
    fn transformer() -> Self {
        let sets =
            [(2, 19), (1, 70), (1, 1)].map(|(batch, length)| transformer_inputs(batch, length));
        Self { model: transformer(), sets, fixed: &["--dim", "batch=2", "--dim", "sequence=19"] }
    }

    fn convolutional() -> Self {
        let sets =
            [(2, 25), (1, 40), (1, 1)].map(|(batch, side)| convolutional_inputs(batch, side));
        Self { model: convolutional(), sets, fixed: &["--shape", "image=2,3,25,28"] }
    }

    fn build(&self, device: &Device, precision: &[&str], shapes: &[&str]) -> Built {
        let tolerance = match precision {
            [] => Tolerance::Scaled(1e-4),
            ["--bf16"] => Tolerance::RelativeL2(4e-2),
            _ => Tolerance::RelativeL2(5e-3),
        };
        self.model.build_for(device, &[precision, shapes].concat()).within(tolerance)
    }

    fn check_static(&self, device: &Device, precision: &[&str]) {
        self.build(device, precision, self.fixed).verify(&self.sets[..1]);
    }

    /// Generic kernels agree with the interpreter, and finished ones give the same bits.
    fn check_dynamic(&self, device: &Device, precision: &[&str]) {
        let built = self.build(device, precision, &[]);
        let generic = built.verify(&self.sets);
        if !device.can_finish() {
            return;
        }
        let finished = built.try_run(&self.sets[..1], &["--finish", "eager"]).succeeds();
        assert_eq!(finished.counter("generic_launches"), [0]);
        assert_eq!(finished.outputs[0], generic.outputs[0]);
    }
}

#[test]
fn in_every_precision() {
    for network in [Network::transformer(), Network::convolutional()] {
        for (turn, precision) in [&[][..], &["--fp16"], &["--bf16"]].into_iter().enumerate() {
            network.check_static(&Device::chosen().one_level(turn), precision);
            network.check_dynamic(&Device::chosen().one_level(turn + 1), precision);
        }
    }
}

macro_rules! on_doubles {
    ($($chip:ident)*) => {$(
        #[test]
        fn $chip() {
            let Some(device) = Device::double(stringify!($chip)) else { return };
            for network in [Network::transformer(), Network::convolutional()] {
                network.check_static(&device, &[]);
                network.check_dynamic(&device, &["--fp16"]);
            }
        }
    )*};
}

on_doubles!(sm_80 sm_90 gfx942 gfx1100 gfx1201);
