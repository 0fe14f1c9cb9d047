//! The 32-bit floats that devices send.

/// The 64-bit float that is written with the same digits, so that a device's 230.1 does not become 230.100006.
/// `None` for NaN and the infinities, by which devices say that they have no reading.
pub fn widen(float: f32) -> Option<f64> {
    float.is_finite().then(|| ryu::Buffer::new().format_finite(float).parse().ok())?
}
