use crate::{config::RetryPolicy, retry::delay};

#[test]
fn delays_double_up_to_the_ceiling() {
    for (failures, seconds) in [(0, 1.0), (1, 1.0), (2, 2.0), (4, 8.0), (7, 60.0), (u32::MAX, 60.0)] {
        let waited = delay(&RetryPolicy::default(), failures).as_secs_f64();
        assert!((seconds * 0.75..=seconds).contains(&waited), "{failures} failures gave {waited} s");
    }
}
