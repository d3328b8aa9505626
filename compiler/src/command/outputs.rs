//! The tensors that come out of a run: written to files, and shown.

use super::inputs::InputFlags;
use super::text::element_at;
use crate::failure::{Explain, Result};
use crate::graph::Tensor;
use crate::tensor_file;
use migx_format::Signature;
use std::path::PathBuf;

#[derive(clap::Args)]
pub(super) struct OutputFlags {
    /// Write run K to DIR/K/output_I.pb
    #[arg(long, short, value_name = "DIR")]
    pub(super) output_dir: Option<PathBuf>,
    /// The format of those files [default: pb, and npy too if an --input is]
    #[arg(long, value_name = "FORMAT", requires = "output_dir", value_parser = ["pb", "npy"])]
    output_format: Option<String>,
}

impl OutputFlags {
    pub(super) fn write(
        &self,
        number: usize,
        signature: &Signature,
        outputs: &[Tensor],
        inputs: &InputFlags,
    ) -> Result<()> {
        let Some(root) = &self.output_dir else { return Ok(()) };
        let endings = match &self.output_format {
            Some(ending) => vec![ending.as_str()],
            None if inputs.names_npy_files() => vec!["pb", "npy"],
            None => vec!["pb"],
        };
        let folder = root.join(number.to_string());
        std::fs::create_dir_all(&folder).writing(&folder)?;
        for (position, (output, value)) in signature.outputs.iter().zip(outputs).enumerate() {
            for ending in &endings {
                let path = folder.join(format!("output_{position}.{ending}"));
                tensor_file::write(&path, &output.name, value)?;
            }
        }
        Ok(())
    }
}

pub(super) fn preview(signature: &Signature, outputs: &[Tensor]) -> Vec<[String; 3]> {
    const MOST_SHOWN: usize = 8;
    let row = |(output, value): (&migx_format::Output, &Tensor)| {
        let mut first: Vec<String> = (0..value.count().min(MOST_SHOWN))
            .map(|position| element_at(value, position))
            .collect();
        first.extend((value.count() > MOST_SHOWN).then(|| "...".into()));
        [output.name.clone(), tensor_file::type_and_shape(value), first.join(" ")]
    };
    signature.outputs.iter().zip(outputs).map(row).collect()
}
