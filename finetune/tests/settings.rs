//! The learning rate's schedule.

use finetune::settings::Settings;

#[test]
fn the_rate_rises_and_then_stays_or_falls_along_a_cosine() {
    for (cosine, expected) in [(false, [2., 4., 4., 4., 4.]), (true, [2., 4., 4., 3., 1.])] {
        let settings = Settings {
            learning_rate: 4.,
            warmup: 2,
            cosine,
            ..Settings::default()
        };
        for (done, expected) in expected.into_iter().enumerate() {
            let rate = settings.learning_rate_at(done, 5);
            assert!((rate - expected).abs() < 1e-12, "{cosine} {done}: {rate}");
        }
    }
}
