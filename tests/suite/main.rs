//! The end-to-end tests, a module for each topic. They share one program, as linking is slow.

mod basics;
mod emulator;
mod networks;
mod random;
mod table;
mod toolchains;
mod doubles;
mod chips;
mod mutations;
