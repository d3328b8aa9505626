//! The tensors that come out of a run: written to files, and shown.

use super::inputs::{InputFlags, Interface};
use super::text::{element_at, first_few};
use crate::failure::{Explain, Result};
use crate::graph::Tensor;
use crate::onnx::{Data, Literal};
use crate::tensor_file;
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
        interface: Interface,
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
        for (position, value) in interface.outputs().iter().enumerate() {
            let path = |ending: &str| folder.join(format!("output_{position}{ending}"));
            if endings.contains(&"pb") {
                let file = value.onnx_data(outputs)?.encode(value.name, value.is_optional());
                tensor_file::write(&path(".pb"), &[&file])?;
            }
            // NumPy's files hold only tensors, so each part gets one, as in `output_0.shapes.npy`.
            for at in value.tensors.clone().filter(|_| endings.contains(&"npy")) {
                let role = interface.roles.output(at);
                let literal = Literal::of(&outputs[at], role.is_text);
                tensor_file::write_npy(&path(&format!("{}.npy", role.part.suffix())), &literal)?;
            }
        }
        Ok(())
    }
}

pub(super) fn preview(interface: Interface, outputs: &[Tensor]) -> Result<Vec<[String; 3]>> {
    let mut rows = Vec::new();
    for value in interface.outputs() {
        let data = value.data(outputs)?;
        let first = match &data {
            Data::Tensor(literal) => {
                let labels = value.labels().map(|labels| labels.to_strings()).unwrap_or_default();
                let label = |at: usize| Some(labels[at.checked_rem(labels.len())?].clone() + "=");
                first_few(literal.count(), |at| label(at).unwrap_or_default() + &shown(literal, at))
            }
            Data::Sequence(items) => {
                first_few(items.len(), |at| Data::Tensor(items[at].clone()).description())
            }
            Data::Map(map) => first_few(map.values.len(), |at| {
                format!("{}={}", shown(&map.keys, at), shown(&map.values[at], 0))
            }),
            _ => String::new(),
        };
        rows.push([value.name.into(), data.description(), first]);
    }
    Ok(rows)
}

fn shown(literal: &Literal, position: usize) -> String {
    match literal {
        Literal::Numbers(tensor) => element_at(tensor, position),
        Literal::Strings(tensor) => format!("{:?}", tensor.strings[position]),
    }
}
