mod hints;

pub use hints::{Hint, Hints};
