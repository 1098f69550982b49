//! From C's pointers to Rust's values.

use awpd_client::Error;
use std::ffi::{CStr, c_char};

pub fn given<T>(pointer: Option<T>, name: &str) -> Result<T, Error> {
    pointer.ok_or_else(|| Error::Invalid(format!("`{name}` is NULL")))
}

/// `start` must be null, or point to `count` values that outlive `'a`.
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T], Error> {
    given(Some(()).filter(|()| !start.is_null()), name)?;
    // SAFETY: it is not null, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// `start` must be null, or point to a string that ends in a zero.
pub unsafe fn text(start: *const c_char, name: &str) -> Result<Option<String>, Error> {
    // SAFETY: it is not null, and the caller vouches for the rest.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_str());
    let text = text.transpose().map_err(|_| Error::Invalid(format!("`{name}` is not UTF-8")))?;
    Ok(text.map(Into::into))
}
