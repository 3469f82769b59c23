//! The SGX backend.
