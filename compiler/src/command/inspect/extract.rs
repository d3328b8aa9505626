//! A program's code objects and sources, as files.

use super::Inspected;
use crate::build::file_names::{extensions, file_stem, folder_name};
use crate::failure::{Explain, Result};
use migx_format::Program;
use std::fs;
use std::path::Path;

pub(super) fn write(bundle: &Inspected, program: &Program, root: &Path) -> Result<()> {
    let folder = root.join(folder_name(&program.target));
    fs::create_dir_all(&folder).writing(&folder)?;
    let save = |name: String, bytes: &[u8]| {
        let path = folder.join(name);
        fs::write(&path, bytes).writing(&path)
    };
    save("options.txt".into(), format!("{}\n", program.options.join(" ")).as_bytes())?;
    let (source, object) = extensions(&program.target);
    for (position, kernel) in program.kernels.iter().enumerate() {
        let stem = file_stem(position, &kernel.name);
        save(format!("{stem}.{source}"), bundle.source(kernel).as_bytes())?;
        save(format!("{stem}.{object}"), bundle.code(kernel.code))?;
        if let Some(portable) = kernel.portable_code {
            save(format!("{stem}.ptx"), bundle.code(portable))?;
        }
        for (number, listed) in kernel.listed.iter().enumerate() {
            save(format!("{stem}.listed-{number}.{object}"), bundle.code(listed.code))?;
        }
    }
    Ok(())
}
