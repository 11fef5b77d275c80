//! saltward beside Salt as sites really run it: other releases, other kinds of key, and operators' own habits.
//!
//! Where a set-up works with Salt alone, its test shows that first.
