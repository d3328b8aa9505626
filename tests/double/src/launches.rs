//! Modules, and the checks that a launch passes before its kernel runs.

use crate::code_object::image_at;
use crate::driver::{Code, Driver, Handle, Out, Result, give, misuse, require, setting};
use crate::host_kernel::volume;
use crate::sources::edited;
use crate::streams::Work;
use crate::{Chip, CodeObject, Geometry, HostKernel, MadeFor};
use std::ffi::{CStr, c_char};

const UNREQUESTED_SHARED_BYTES: u32 = 48 << 10;
pub(crate) const CLUSTER: u32 = 4;
const DEPENDENT_LAUNCH: u32 = 6;

/// It holds one function, whose handle is the module's plus one.
pub(crate) struct Module {
    code: CodeObject,
    kernel: HostKernel,
    device: usize,
    most_dynamic_shared: u32,
}

/// An argument's bytes, aligned as a tensor map must be.
#[derive(Clone, Copy)]
#[repr(align(128))]
struct Argument([u8; 128]);

#[derive(Clone)]
pub(crate) struct KernelLaunch {
    pub function: Handle,
    pub geometry: Geometry,
    arguments: Vec<Argument>,
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfiguration {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
pub(crate) struct LaunchAttribute {
    kind: u32,
    padding: u32,
    value: [u32; 16],
}

pub(crate) type Arguments = *const *const u8;

/// Machine code runs on the later chips of its generation, but Tegra's stand alone.
fn cubin_runs(made: u32, own: u32) -> bool {
    let is_tegra = |capability| matches!(capability, 87 | 101);
    made == own || (made / 10 == own / 10 && made < own && !is_tegra(made) && !is_tegra(own))
}

impl Driver {
    /// # Safety
    /// `image` must be a whole ELF file or a C string.
    pub unsafe fn load_module(&mut self, module: Out<Handle>, image: *const u8) -> Result {
        require(!image.is_null(), || "the image is null".to_owned())?;
        // SAFETY: the caller vouches for the image.
        let image = unsafe { image_at(image) };
        let invalid = |reason: &str| misuse(Code::INVALID_IMAGE, reason);
        let code = CodeObject::parse(image).ok_or_else(|| invalid("this is no code object"))?;
        if matches!(code.made_for, MadeFor::Ptx(_)) && setting("OLD_PTX") == Some(true) {
            return Err(Code::UNSUPPORTED_PTX_VERSION.into());
        }
        let chip = self.compiled_for(&code.made_for)?;
        let source = self.sources.find(image, &code.name).ok_or_else(|| {
            invalid(&format!("no mapped bundle and no recording has the source of {}", code.name))
        })?;
        for sizes in self.sources.argument_sizes(&code.name) {
            require(sizes == code.parameters, || {
                let (name, parameters) = (&code.name, &code.parameters);
                format!("{name} takes arguments of {parameters:?} bytes, and is given {sizes:?}")
            })?;
        }
        let room = match chip {
            Chip::Nvidia(_) => UNREQUESTED_SHARED_BYTES,
            Chip::Amd(_) => chip.shared_bytes(),
        };
        let loaded = Module {
            kernel: HostKernel { source: edited(source), name: code.name.clone(), chip },
            device: self.current_device()?,
            most_dynamic_shared: room.saturating_sub(code.shared_bytes),
            code,
        };
        give(module, self.modules.add(loaded))
    }

    /// The chip whose macros the code saw, if this device can run it.
    fn compiled_for(&self, made_for: &MadeFor) -> Result<Chip> {
        match (made_for, &self.chip) {
            (&MadeFor::Cubin(made), &Chip::Nvidia(own)) if cubin_runs(made, own) => {
                Ok(Chip::Nvidia(made))
            }
            (&MadeFor::Ptx(made), &Chip::Nvidia(own)) if made <= own => Ok(Chip::Nvidia(made)),
            (MadeFor::Amd(made), Chip::Amd(own)) if made == own => Ok(self.chip.clone()),
            (_, own) => Err(misuse(Code::NO_BINARY_FOR_GPU, format!("{made_for:?} on {own:?}"))),
        }
    }

    pub fn unload_module(&mut self, module: Handle) -> Result {
        self.finish_all();
        self.modules.remove(module).map(drop)
    }

    /// # Safety
    /// `name` must be a C string.
    pub unsafe fn function(
        &mut self,
        function: Out<Handle>,
        module: Handle,
        name: *const c_char,
    ) -> Result {
        // SAFETY: the caller vouches for the string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        if self.modules.get(module)?.code.name != name {
            return Err(misuse(Code::NOT_FOUND, format!("the module has no {name}")));
        }
        give(function, module + 1)
    }

    fn module_of(&mut self, function: Handle) -> Result<&mut Module> {
        self.modules.get(function.wrapping_sub(1))
    }

    pub fn function_attribute(&mut self, value: Out<u32>, kind: i32, function: Handle) -> Result {
        const STATIC_SHARED: i32 = 1;
        require(kind == STATIC_SHARED, || format!("attribute {kind}"))?;
        give(value, self.module_of(function)?.code.shared_bytes)
    }

    pub fn set_function_attribute(&mut self, function: Handle, kind: i32, value: i32) -> Result {
        const MOST_DYNAMIC_SHARED: i32 = 8;
        require(kind == MOST_DYNAMIC_SHARED, || format!("attribute {kind}"))?;
        let room = self.chip.shared_bytes();
        let module = self.module_of(function)?;
        let room = room - module.code.shared_bytes;
        require(value as u32 <= room, || format!("{value} bytes of shared memory, of {room}"))?;
        module.most_dynamic_shared = value as u32;
        Ok(())
    }

    /// Checks a launch and copies its arguments.
    ///
    /// # Safety
    /// `arguments` must point to a value for each of the function's parameters.
    pub unsafe fn prepare_launch(
        &mut self,
        function: Handle,
        geometry: Geometry,
        arguments: Arguments,
    ) -> Result<KernelLaunch> {
        self.check_geometry(function, geometry)?;
        let sizes = &self.module_of(function)?.code.parameters;
        require(sizes.is_empty() || !arguments.is_null(), || "kernelParams is null".to_owned())?;
        let copy = |(position, &size): (usize, &usize)| {
            let mut argument = Argument([0; 128]);
            // SAFETY: the caller vouches for a value of this size.
            let bytes = unsafe { std::slice::from_raw_parts(*arguments.add(position), size) };
            argument.0[..size].copy_from_slice(bytes);
            argument
        };
        let arguments = sizes.iter().enumerate().map(copy).collect();
        Ok(KernelLaunch { function, geometry, arguments })
    }

    pub fn check_geometry(&mut self, function: Handle, geometry: Geometry) -> Result {
        let Geometry { grid, block, cluster, shared_bytes, .. } = geometry;
        let (chip, device) = (self.chip.clone(), self.current_device()?);
        let module = self.module_of(function)?;
        let code = &module.code;
        let check =
            |holds, rule: &str| require(holds, || format!("{}: {rule}: {geometry:?}", code.name));
        let threads = volume(block);
        check(module.device == device, "it was loaded on another device")?;
        check(threads > 0 && volume(grid) > 0 && volume(cluster) > 0, "a size is zero")?;
        check(threads <= code.most_threads.into(), "the block is over the kernel's bound")?;
        check(shared_bytes <= module.most_dynamic_shared, "too much shared memory")?;
        let is_whole = (0..3).all(|axis| grid[axis] % cluster[axis] == 0);
        check(is_whole && volume(cluster) <= 8, "the cluster does not suit the grid")?;
        let fits = match chip {
            Chip::Nvidia(_) => {
                grid[0] < 1 << 31 && grid[1].max(grid[2]) < 1 << 16 && block[2] <= 64
            }
            // AMD counts the grid in threads, in 32 bits.
            Chip::Amd(_) => {
                grid[0].checked_mul(block[0]).is_some() && grid[1].max(grid[2]) <= 1 << 16
            }
        };
        check(fits, "the grid is over the device's limit")?;
        let registers =
            u64::from(code.registers.next_multiple_of(8)) * threads.next_multiple_of(32);
        if chip.is_nvidia() && registers > 1 << 16 {
            let reason = format!("a block of {} needs {registers} registers", code.name);
            return Err(misuse(Code::OUT_OF_RESOURCES, reason));
        }
        Ok(())
    }

    /// # Safety
    /// As for `prepare_launch`.
    pub unsafe fn launch(
        &mut self,
        function: Handle,
        geometry: Geometry,
        stream: Handle,
        arguments: Arguments,
    ) -> Result {
        // SAFETY: the caller vouches for the arguments.
        let launch = unsafe { self.prepare_launch(function, geometry, arguments) }?;
        self.enqueue(stream, Work::Launch(launch))
    }

    /// # Safety
    /// As for `prepare_launch`, and the configuration must have as many attributes as it says.
    pub unsafe fn launch_configured(
        &mut self,
        configuration: &LaunchConfiguration,
        function: Handle,
        arguments: Arguments,
        _extra: usize,
    ) -> Result {
        let &LaunchConfiguration { grid, block, shared_bytes, stream, .. } = configuration;
        let mut geometry = Geometry::new(grid, block, shared_bytes);
        for position in 0..configuration.attribute_count as usize {
            // SAFETY: the caller vouches for the list.
            let attribute = unsafe { &*configuration.attributes.add(position) };
            let is_known = [CLUSTER, DEPENDENT_LAUNCH].contains(&attribute.kind);
            require(is_known && matches!(self.chip, Chip::Nvidia(90..)), || {
                format!("launch attribute {} on {:?}", attribute.kind, self.chip)
            })?;
            if attribute.kind == CLUSTER {
                geometry.cluster.copy_from_slice(&attribute.value[..3]);
            } else {
                geometry.is_dependent = attribute.value[0] != 0;
            }
        }
        // SAFETY: the caller vouches for the arguments.
        unsafe { self.launch(function, geometry, stream, arguments) }
    }

    pub fn perform_launch(&mut self, launch: &KernelLaunch) -> Result {
        let device = self.module_of(launch.function)?.device;
        let mut memory = self.reachable_regions(device);
        let kernel = &self.module_of(launch.function)?.kernel;
        let arguments: Vec<_> = launch.arguments.iter().map(|it| it.0.as_ptr()).collect();
        // SAFETY: the arguments have the sizes in the code object, and the ranges are the
        // driver's own allocations, which stay while it is locked.
        let result = unsafe { kernel.run(launch.geometry, &arguments, &mut memory) };
        let result = result.map_err(|reason| {
            misuse(Code::LAUNCH_FAILED, format!("{} {:?}: {reason}", kernel.name, launch.geometry))
        });
        self.note_writes(&memory);
        result
    }
}
