//! Moves a kernel's inner loops into modules of their own, which equal loops of other kernels share.
//!
//! An engine first runs quickly compiled code, and optimises a function once it has proved hot. A
//! loop that fifty products share is optimised during the first of them, and fifty copies are not
//! until each has run.

use super::encoding::*;
use super::memory_import;
use migx_format::Digest;

/// The relocation of a call. Its operand is a number at full width.
const CALL: u8 = 0;
/// The relocations that have an addend: addresses in memory, and offsets in code and sections.
const WITH_ADDEND: [u8; 14] = [3, 4, 5, 8, 9, 11, 14, 15, 16, 17, 21, 22, 23, 25];

/// The sections of an object that say what its functions are.
#[derive(Default)]
pub(super) struct Functions<'a> {
    pub(super) types: Reader<'a>,
    pub(super) declarations: Reader<'a>,
    pub(super) exports: Reader<'a>,
    pub(super) code: Reader<'a>,
    pub(super) relocations: Option<Reader<'a>>,
}

struct Function<'a> {
    type_index: u32,
    body: &'a [u8],
    /// Where the body starts in the code section.
    start: usize,
    /// Each as a place in the body, and the function that is called there.
    calls: Vec<(usize, usize)>,
    /// Whether it uses no other function, no stack and no constants.
    stands_alone: bool,
}

impl<'a> Functions<'a> {
    /// Appends all sections of the module, with the other `imports` that it has.
    pub(super) fn write(mut self, module: &mut Vec<u8>, mut imports: Vec<Vec<u8>>) -> Result<()> {
        let functions = self.read()?;
        let types = each_type(self.types)?;
        let (Ok(1), Ok(name), Ok(FUNCTION), Ok(entry)) = (
            self.exports.number(),
            self.exports.counted(),
            self.exports.byte(),
            self.exports.number(),
        ) else {
            return Err("the kernel must export one function".into());
        };
        // What the entry point calls is the kernel's own body, which no other kernel has.
        let is_inner = |callee: usize| {
            let mut callers = (0..).zip(&functions).filter(|&(caller, _)| caller != entry);
            callers.any(|(_, caller)| caller.calls.iter().any(|call| call.1 == callee))
        };
        let (shared, own): (Vec<usize>, Vec<usize>) =
            (0..functions.len()).partition(|&at| functions[at].stands_alone && is_inner(at));
        // Imported functions are numbered first.
        let new_index = |old: usize| {
            let position = shared.iter().chain(&own).position(|&other| other == old);
            position.map(|at| number(at as u32)).ok_or("the kernel calls a function that it lacks")
        };

        let mut carried = Vec::new();
        for Function { type_index, body, .. } in shared.iter().map(|&at| &functions[at]) {
            let signature = types.get(*type_index as usize).ok_or("a function has no type")?;
            let inner = module_of_one(signature, body);
            let name = Digest::of(&inner).to_string();
            let kind = [&[FUNCTION], &number(*type_index)[..]].concat();
            imports.push([counted(b"shared"), counted(name.as_bytes()), kind].concat());
            write_named(&mut carried, name.as_bytes(), &inner);
        }
        let (mut declarations, mut bodies) = (Vec::new(), Vec::new());
        for function in own.iter().map(|&at| &functions[at]) {
            let mut body = function.body.to_vec();
            for &(place, callee) in &function.calls {
                let index = new_index(callee)?;
                body.splice(place..place + index.len(), index);
            }
            declarations.push(number(function.type_index).to_vec());
            bodies.push(counted(&body));
        }
        write_section(module, TYPES, self.types.0);
        write_section(module, IMPORTS, &list(&imports));
        write_section(module, FUNCTIONS, &list(&declarations));
        write_section(module, EXPORTS, &export(name, new_index(entry as usize)?));
        write_section(module, CODE, &list(&bodies));
        module.extend(carried);
        Ok(())
    }

    fn read(&self) -> Result<Vec<Function<'a>>> {
        let (mut declarations, mut code) = (self.declarations, self.code);
        let mut functions = Vec::new();
        for _ in 0..declarations.number()?.min(code.number()?) {
            let type_index = declarations.number()?;
            let body = code.counted()?;
            let start = self.code.0.len() - code.0.len() - body.len();
            functions.push(Function {
                type_index,
                body,
                start,
                calls: Vec::new(),
                stands_alone: true,
            });
        }
        let Some(mut relocations) = self.relocations else { return Ok(functions) };
        let _section = relocations.number()?;
        for _ in 0..relocations.number()? {
            let (kind, offset) = (relocations.byte()?, relocations.number()? as usize);
            let _symbol = relocations.number()?;
            if WITH_ADDEND.contains(&kind) {
                relocations.number()?;
            }
            let function = functions.iter_mut().rfind(|function| function.start <= offset);
            let function = function.ok_or("a relocation lies outside the code")?;
            function.stands_alone = false;
            if kind == CALL {
                let place = offset - function.start;
                let mut operand = Reader(function.body);
                operand.take(place)?;
                let callee = Reader(operand.take(number(0).len())?).number()?;
                function.calls.push((place, callee as usize));
            }
        }
        Ok(functions)
    }
}

fn each_type(mut types: Reader<'_>) -> Result<Vec<&[u8]>> {
    let count = types.number()?;
    let mut next = || {
        let start = types.0;
        let _form_parameters_and_results = (types.byte()?, types.counted()?, types.counted()?);
        Ok(&start[..start.len() - types.0.len()])
    };
    (0..count).map(|_| next()).collect()
}

/// A module that exports one function, as `shared`.
fn module_of_one(signature: &[u8], body: &[u8]) -> Vec<u8> {
    let mut module = PREAMBLE.to_vec();
    write_section(&mut module, TYPES, &list(&[signature.to_vec()]));
    write_section(&mut module, IMPORTS, &list(&[memory_import()]));
    write_section(&mut module, FUNCTIONS, &list(&[number(0).to_vec()]));
    write_section(&mut module, EXPORTS, &export(b"shared", number(0)));
    write_section(&mut module, CODE, &list(&[counted(body)]));
    module
}

fn export(name: &[u8], function: [u8; 5]) -> Vec<u8> {
    list(&[[&counted(name)[..], &[FUNCTION], &function].concat()])
}
