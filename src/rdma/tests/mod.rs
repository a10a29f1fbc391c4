//! The meter against sysfs trees that are laid out as the kernel's drivers lay them out.

mod bonds;
mod drivers;
mod faults;
mod fixture;
mod mlx5;
