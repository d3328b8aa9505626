//! The end-to-end tests, a module for each topic. They share one program, as linking is slow.

mod basics;
mod chips;
mod command;
mod cpu;
mod doubles;
mod emulator;
mod entries;
mod finishing;
mod fusion;
mod gpu_decoding;
mod gpu_devices;
mod gpu_templates;
mod growth;
mod hopper;
mod main_loops;
mod math;
mod metadata;
mod methods;
mod module_order;
mod mutations;
mod narrowing;
mod networks;
mod onnx;
mod random;
#[path = "../released/mod.rs"]
mod released;
mod rewrites;
mod schedules;
mod sharing;
mod size;
mod state;
mod stored;
mod table;
mod toolchains;
mod values;
