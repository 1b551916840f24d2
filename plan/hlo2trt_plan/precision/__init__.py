"""Changes of float type: f64 to f32, and f32 to half precision."""
