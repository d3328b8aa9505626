//! Turns kernel source into code objects.
