//! Reads a digit with a model that is part of the program: it opens no file and needs no compiler.

use migx_loader::{Options, Session, TensorView, include_bundle};

const PICTURE: [&str; 7] = ["#####", "....#", "...#.", "..#..", "..#..", ".#...", ".#..."];

fn main() -> migx_loader::Result<()> {
    let bundle = include_bundle!(concat!(env!("OUT_DIR"), "/digits.migx"))?;
    // SAFETY: the bundle comes from this program's own build.
    let session = unsafe { Session::new(&bundle, &Options::default()) }?;
    let pixels: Vec<f32> = PICTURE.concat().chars().map(|pixel| f32::from(pixel == '#')).collect();
    let outputs = session.run(&[TensorView::new(&[1, 1, 7, 5], &pixels)])?;
    println!("{}\nis a {}", PICTURE.join("\n"), outputs[0].as_slice::<i64>()?[0]);
    Ok(())
}
