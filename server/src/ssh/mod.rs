mod trust_list;

pub use trust_list::TrustList;
