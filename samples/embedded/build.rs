fn main() -> Result<(), migx_aot::Error> {
    migx_aot::build("../digits/model.onnx").flags(["--dim", "batch=1"]).write("digits.migx")?;
    Ok(())
}
