//! The parameters of templates. Each template's are the fields of one struct, and reach its source
//! as macros of the same names in capitals.

use super::{Kernel, TensorMap};
use crate::graph::Size;
use crate::schedule::{Buffer, View, WindowAxis};

pub trait Template {
    /// Defines the parameters, and appends the source.
    fn add_to(self, kernel: &mut Kernel);
}

pub trait Parameter {
    fn define(&self, name: &str, kernel: &mut Kernel);
}

/// The text of a file in `kernels/`.
macro_rules! source {
    ($file:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $file))
    };
}
pub(crate) use source;

/// Declares the parameters of the template in a file.
macro_rules! template {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident for $file:literal {
        $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)?
    }) => {
        $(#[$doc])*
        #[derive(Clone)]
        $visibility struct $name {
            $($(#[$field_doc])* $visibility $field: $type),*
        }

        impl $crate::emit::Template for $name {
            fn add_to(self, kernel: &mut $crate::emit::Kernel) {
                use $crate::emit::Parameter;
                $(self.$field.define(&stringify!($field).to_uppercase(), kernel);)*
                kernel.include($crate::emit::source!($file));
            }
        }
    };
}
pub(crate) use template;

impl Parameter for usize {
    fn define(&self, name: &str, kernel: &mut Kernel) {
        kernel.define(name, self);
    }
}

impl Parameter for bool {
    fn define(&self, name: &str, kernel: &mut Kernel) {
        kernel.define(name, u8::from(*self));
    }
}

impl Parameter for f32 {
    fn define(&self, name: &str, kernel: &mut Kernel) {
        let number = crate::graph::Number::from_f64(crate::graph::ElementType::F32, (*self).into());
        kernel.define(name, super::literal(number));
    }
}

/// An `index`: a literal in static and finished code, else an argument.
impl Parameter for Size {
    fn define(&self, name: &str, kernel: &mut Kernel) {
        let value = kernel.parameters.index_size(self);
        kernel.define(name, value);
    }
}

/// A pointer to constant elements.
impl Parameter for Buffer {
    fn define(&self, name: &str, kernel: &mut Kernel) {
        let slot = kernel.bindings().slot(self);
        kernel.define(name, format!("buffer_{slot}"));
    }
}

/// A pointer to elements that the kernel may write.
#[derive(Clone)]
pub struct Written(pub Buffer);

impl Parameter for Written {
    fn define(&self, name: &str, kernel: &mut Kernel) {
        kernel.parameters.written_slot(&self.0);
        self.0.define(name, kernel);
    }
}

/// The buffer, and a function `name_offset` of the view's axes.
impl Parameter for View {
    fn define(&self, name: &str, kernel: &mut Kernel) {
        self.buffer.define(name, kernel);
        let function = format!("{}_offset", name.to_lowercase());
        kernel.size_function(&function, &Vec::from_iter(&self.axes), &self.offset);
    }
}

/// `INPUT_NAME`, `TAPS_NAME` and so on.
impl Parameter for WindowAxis {
    fn define(&self, axis: &str, kernel: &mut Kernel) {
        let parts: [(&str, &dyn Parameter); _] = [
            ("INPUT", &self.input),
            ("OUTPUT", &self.output),
            ("PADDING", &self.padding),
            ("TAPS", &self.taps),
            ("STRIDE", &self.stride),
            ("DILATION", &self.dilation),
            ("OVERHANGS", &self.overhangs()),
        ];
        parts.iter().for_each(|(name, part)| part.define(&format!("{name}_{axis}"), kernel));
    }
}

/// The entry of a template with tensor maps takes `(TENSOR_MAPS PARAMETERS)`.
impl Parameter for TensorMap {
    fn define(&self, name: &str, kernel: &mut Kernel) {
        kernel.parameters.tensor_maps.push((name.to_owned(), self.clone()));
    }
}

/// `HAS_NAME`, and the parameter itself if that is 1.
impl<T: Parameter> Parameter for Option<T> {
    fn define(&self, name: &str, kernel: &mut Kernel) {
        self.is_some().define(&format!("HAS_{name}"), kernel);
        self.iter().for_each(|parameter| parameter.define(name, kernel));
    }
}

/// `NAME_0`, `NAME_1` and so on, and `NAME` as the list of them.
impl<T: Parameter> Parameter for Vec<T> {
    fn define(&self, name: &str, kernel: &mut Kernel) {
        let names = Vec::from_iter((0..self.len()).map(|position| format!("{name}_{position}")));
        self.iter().zip(&names).for_each(|(item, name)| item.define(name, kernel));
        kernel.define(name, names.join(", "));
    }
}
