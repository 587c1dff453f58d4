//! Small helpers that know nothing of limits. The daemon uses them too.

pub mod files;
pub mod log_throttle;
pub mod pem;
pub mod stream_sender;
