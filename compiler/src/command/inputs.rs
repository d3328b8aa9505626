//! The tensors that go into a run: from folders, from single files, or generated.

use super::flags::{MIGRAPHX, name_and_file};
use super::session::BundleFile;
use super::values::{ModelValue, shape_table};
use crate::build::SizeOptions;
use crate::build::generated_inputs::{Fill, filled, generate, input_position};
use crate::failure::{Explain, Result, alternatives, fail};
use crate::graph::{Element, ElementType, Tensor};
use crate::onnx::{Data, DataKind, Literal};
use crate::{files, tensor_file};
use migx_format::{Input, Provenance, Role, Roles, Signature};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Inputs")]
pub(super) struct InputFlags {
    /// A folder of input_I.pb or input_I.npy files; repeat it for several runs in one session
    #[arg(long, value_name = "DIR", conflicts_with = "files")]
    pub(super) data: Vec<PathBuf>,
    /// One input, from a .npy or .pb file
    #[arg(long = "input", value_name = "INPUT=FILE", value_parser = name_and_file())]
    files: Vec<OsString>,
    /// Fill these inputs with zeros
    #[arg(long, num_args = 1.., value_name = "INPUT", help_heading = MIGRAPHX)]
    fill0: Vec<String>,
    /// Fill these inputs with ones
    #[arg(long, num_args = 1.., value_name = "INPUT", help_heading = MIGRAPHX)]
    fill1: Vec<String>,
}

/// What inputs must fit, and how the bundle was built.
#[derive(Clone, Copy)]
pub(super) struct Interface<'a> {
    pub(super) signature: &'a Signature,
    pub(super) roles: &'a Roles,
    pub(super) provenance: &'a Provenance,
}

/// One run's inputs, in the order of the signature.
pub(super) struct InputSet {
    pub(super) folder: Option<PathBuf>,
    is_generated: bool,
    pub(super) tensors: Vec<Tensor>,
}

impl InputSet {
    /// Says which folder an error of a run belongs to.
    pub(super) fn blame<T>(
        &self,
        outcome: std::result::Result<T, impl std::fmt::Display>,
    ) -> Result<T> {
        match &self.folder {
            Some(folder) => outcome.explain(|| folder.display()),
            None if self.is_generated => {
                outcome.explain(|| "with generated inputs, whose sizes --dim sets")
            }
            None => outcome.plainly(),
        }
    }
}

impl InputFlags {
    pub(super) fn names_files(&self) -> bool {
        !self.data.is_empty() || !self.files.is_empty()
    }

    /// The files that `--input` names.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        self.files.iter().map(|word| files::name_and_file(word, |_| false).1).collect()
    }

    pub(super) fn names_npy_files(&self) -> bool {
        self.files.iter().any(|word| word.as_encoded_bytes().ends_with(b".npy"))
    }

    /// Each set is read when its turn comes, so many sets take the memory of one.
    pub(super) fn sets<'a>(
        &'a self,
        interface: Interface<'a>,
        sizes: &'a SizeOptions,
    ) -> impl Iterator<Item = Result<InputSet>> + 'a {
        (0..self.data.len().max(1))
            .map(move |number| self.set(self.data.get(number), interface, sizes))
    }

    pub(super) fn first_set(&self, file: &BundleFile) -> Result<InputSet> {
        self.set(self.data.first(), file.interface(), &file.sizes)
    }

    fn set(
        &self,
        folder: Option<&PathBuf>,
        interface: Interface,
        sizes: &SizeOptions,
    ) -> Result<InputSet> {
        let inputs = &interface.signature.inputs;
        let values = interface.inputs();
        let mut given = Given { interface, values: &values, tensors: vec![None; inputs.len()] };
        if let Some(folder) = folder {
            given.add_folder(folder)?;
        }
        for word in &self.files {
            let (name, path) = files::name_and_file(word, |name| interface.position(name).is_ok());
            let value = given.value(&name)?;
            given.add(value, &path, value.read(&path)?.1)?;
        }

        let mut fills = vec![(!self.names_files()).then_some(Fill::Random); inputs.len()];
        for (names, fill) in [(&self.fill0, Fill::Zeros), (&self.fill1, Fill::Ones)] {
            for name in names {
                let bare = name.strip_prefix('@').filter(|_| interface.position(name).is_err());
                fills[given.value(bare.unwrap_or(name))?.tensors.clone()].fill(Some(fill));
            }
        }
        for value in values.iter().filter(|value| value.is_optional()) {
            // An optional that has no file is empty, and then its other parts can hold anything.
            let presence = value.tensors.end - 1;
            if given.tensors[presence].is_none() && fills[presence].is_none() {
                given.add(value, Path::new(""), Data::Absent)?;
            }
            for position in value.tensors.clone().filter(|&at| given.tensors[at].is_none()) {
                fills[position].get_or_insert(Fill::Zeros);
            }
        }
        let is_missing =
            |&position: &usize| given.tensors[position].is_none() && fills[position].is_none();
        if let Some(position) = (0..inputs.len()).find(is_missing) {
            let name = &inputs[position].name;
            match folder {
                Some(folder) => fail!(
                    "{} has no file for the input {name:?}; expected input_I.pb or input_I.npy for \
                     each of the {} inputs",
                    folder.display(),
                    values.len()
                ),
                None => fail!("the input {name:?} is missing; add --input {name}=FILE"),
            }
        }
        shape_sequences(interface, &mut given.tensors, &mut fills)?;
        let tensors = generate(interface.signature, interface.roles, given.tensors, &fills, sizes)?;
        Ok(InputSet { folder: folder.cloned(), is_generated: !self.names_files(), tensors })
    }
}

impl<'a> Interface<'a> {
    pub(super) fn inputs(&self) -> Vec<ModelValue<'a>> {
        let inputs = self.signature.inputs.iter().enumerate();
        ModelValue::grouped(
            inputs.map(|(at, input)| (&*input.name, input.element, self.roles.input(at))),
        )
    }

    pub(super) fn outputs(&self) -> Vec<ModelValue<'a>> {
        let outputs = self.signature.outputs.iter().enumerate();
        ModelValue::grouped(
            outputs.map(|(at, output)| (&*output.name, output.element, self.roles.output(at))),
        )
    }

    pub(super) fn option(&self, name: &str) -> Option<&str> {
        let mut options = self.provenance.options.iter();
        options.find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    fn position(&self, name: &str) -> Result<usize> {
        input_position(self.signature, name)
    }

    /// Rounds a float32 file for a bundle whose edges `--convert-io` has narrowed.
    pub(super) fn narrow(&self, tensor: Tensor, wanted: ElementType) -> Tensor {
        if tensor.element() == ElementType::F32
            && wanted.is_half()
            && self.option("convert-io").is_some()
        {
            Tensor::from_numbers(wanted, tensor.shape().to_vec(), tensor.numbers())
        } else {
            tensor
        }
    }
}

/// Undoes `--convert-io`.
pub(super) fn widen(tensor: &Tensor, wanted: ElementType) -> Tensor {
    if tensor.element().is_half() && wanted == ElementType::F32 {
        Tensor::from_numbers(wanted, tensor.shape().to_vec(), tensor.numbers())
    } else {
        tensor.clone()
    }
}

/// The inputs that files have given so far.
struct Given<'a> {
    interface: Interface<'a>,
    values: &'a [ModelValue<'a>],
    tensors: Vec<Option<Tensor>>,
}

impl<'a> Given<'a> {
    fn value(&self, name: &str) -> Result<&'a ModelValue<'a>> {
        let position = self.interface.position(name)?;
        let value = self.values.iter().find(|value| value.tensors.contains(&position));
        match value.expect("every tensor belongs to a value") {
            value if value.name == name => Ok(value),
            value => fail!("{name:?} is a part of the input {:?}; give that whole", value.name),
        }
    }

    fn add(&mut self, value: &ModelValue, path: &Path, data: Data) -> Result<()> {
        let tensors = value.tensors_for(data).explain(|| path.display())?;
        for (position, tensor) in value.tensors.clone().zip(tensors) {
            tensor.map_or(Ok(()), |tensor| self.add_tensor(position, path, tensor))?;
        }
        Ok(())
    }

    fn add_tensor(&mut self, position: usize, path: &Path, tensor: Tensor) -> Result<()> {
        let Input { name, element, .. } = &self.interface.signature.inputs[position];
        let tensor = self.interface.narrow(tensor, *element);
        if tensor.element() != *element {
            let mismatch = format!("has type {}, expected {element}", tensor.element());
            fail!("{}: the input {name:?} {mismatch}; convert it first", path.display());
        }
        if self.tensors[position].replace(tensor).is_some() {
            fail!("{}: the input {name:?} is given twice", path.display());
        }
        Ok(())
    }

    /// A file goes to the input that it names, else to the one at its number.
    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let inputs = self.values;
        let frozen = &self.interface.signature.frozen;
        let files = numbered_files(folder, "input_")?;
        let mut order: Vec<&str> = inputs.iter().map(|input| input.name).collect();
        // A folder is numbered for the model, frozen inputs included, or else for the bundle.
        if !files.keys().copied().eq(0..inputs.len()) {
            let mut frozen: Vec<_> = frozen.iter().collect();
            frozen.sort_by_key(|input| input.position);
            for input in frozen {
                order.insert(order.len().min(input.position as usize), &input.name);
            }
        }
        for (number, path) in files {
            let at_number = order.get(number).copied();
            let (label, data) = match inputs.iter().find(|input| Some(input.name) == at_number) {
                Some(input) => input.read(&path)?,
                None => tensor_file::read_data(&path, DataKind::Tensor, None)?,
            };
            let is_known =
                order.contains(&label.as_str()) || frozen.iter().any(|input| input.name == label);
            let Some(name) = is_known.then_some(label.as_str()).or(at_number) else {
                let others = alternatives(&label, "inputs", order);
                fail!("{} is one input too many. {others}", path.display());
            };
            match self.interface.option(&format!("freeze {name}")) {
                Some(value)
                    if matches!(&data, Data::Tensor(Literal::Numbers(tensor))
                        if value == tensor_file::fingerprint(tensor)) => {}
                Some(_) => fail!(
                    "{}: the input {name:?} was frozen with another value; build again with \
                     --freeze and this file",
                    path.display()
                ),
                None => self.add(self.value(name)?, &path, data)?,
            }
        }
        Ok(())
    }
}

/// A folder's `PREFIX<number>.pb` and `.npy` files. Where there are both, the `.pb` is taken.
pub(super) fn numbered_files(folder: &Path, prefix: &str) -> Result<BTreeMap<usize, PathBuf>> {
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(folder).reading(folder)? {
        let path = entry.reading(folder)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let parts = name.strip_prefix(prefix).and_then(|rest| rest.split_once('.'));
        let Some((number, extension)) = parts else { continue };
        match (number.parse(), extension) {
            (Ok(number), "pb") => drop(files.insert(number, path)),
            (Ok(number), "npy") => drop(files.entry(number).or_insert(path)),
            _ => {}
        }
    }
    Ok(files)
}

/// Gives one item to each sequence that has no file, and keeps the shapes of all from being filled.
fn shape_sequences(
    interface: Interface,
    given: &mut [Option<Tensor>],
    fills: &mut [Option<Fill>],
) -> Result<()> {
    for value in interface.inputs() {
        let Some(shape) = value.example_shape() else { continue };
        let elements = value.tensors.start;
        fills[elements + 1] = None;
        if given[elements].is_none() {
            let count = shape.iter().fold(1, |count, &size| size.saturating_mul(count));
            let flat = if value.is_text() { vec![count, 1] } else { vec![count] };
            let input = &interface.signature.inputs[elements];
            given[elements] = Some(filled(input, &Role::default(), flat, Fill::Zeros, 0)?);
            given[elements + 1] = Some(shape_table([&shape[..]].into_iter())?);
        }
    }
    Ok(())
}
