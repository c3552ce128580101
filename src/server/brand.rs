//! The name and the colour of a site. The colour is shaded until text in it, and on it, can be read.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};

/// What WCAG asks of text.
const LEAST_CONTRAST: f64 = 4.5;
const BLACK: Color = Color([0; 3]);
const WHITE: Color = Color([255; 3]);
/// `--sunken` in `style.css`, which of the grounds is the nearest to its text.
const LIGHT_GROUND: Color = Color([0xee, 0xf0, 0xf3]);
const DARK_GROUND: Color = Color([0x24, 0x2a, 0x34]);

/// What makes a site the operator's own.
#[derive(Clone)]
pub struct Brand {
    pub name: String,
    pub color: Color,
    /// A line above every page.
    pub banner: Option<String>,
}

/// A colour in sRGB.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Color([u8; 3]);

impl Default for Brand {
    fn default() -> Self {
        Self {
            name: "Tollgate".into(),
            color: Color([0x2f, 0x5b, 0xd7]),
            banner: None,
        }
    }
}

impl Brand {
    /// The rules that `style.css` lacks.
    pub(crate) fn style(&self) -> String {
        let color = self.color;
        let light = color.readable_on(LIGHT_GROUND, BLACK);
        let dark = color.readable_on(DARK_GROUND, WHITE);
        format!(
            ":root {{ --brand: {color}; --accent: {light}; }}\n\
             @media (prefers-color-scheme: dark) {{ :root {{ --accent: {dark}; }} }}\n"
        )
    }

    /// A gate's arch on the colour.
    pub(crate) fn icon(&self) -> String {
        let is_dark = self.color.contrast(WHITE) >= 3.0;
        let (ground, ink) = (self.color, if is_dark { WHITE } else { BLACK });
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><rect width="24" height="24" rx="6" fill="{ground}"/><path d="M7.5 17.5v-6.3a4.5 4.5 0 0 1 9 0v6.3" fill="none" stroke="{ink}" stroke-width="2.4" stroke-linecap="round"/></svg>"#
        )
    }
}

impl Color {
    /// The first shade on the way to `extreme` that stands out from `ground`.
    fn readable_on(self, ground: Self, extreme: Self) -> Self {
        let shade = |percent: u32| {
            Self(std::array::from_fn(|channel| {
                let (own, other) = (u32::from(self.0[channel]), u32::from(extreme.0[channel]));
                ((own * (100 - percent) + other * percent) / 100) as u8
            }))
        };
        (0..100)
            .map(shade)
            .find(|shade| shade.contrast(ground) >= LEAST_CONTRAST)
            .unwrap_or(extreme)
    }

    fn contrast(self, other: Self) -> f64 {
        let (one, other) = (self.luminance() + 0.05, other.luminance() + 0.05);
        one.max(other) / one.min(other)
    }

    fn luminance(self) -> f64 {
        let [red, green, blue] = self.0.map(|channel| match f64::from(channel) / 255.0 {
            dim @ ..=0.04045 => dim / 12.92,
            bright => ((bright + 0.055) / 1.055).powf(2.4),
        });
        0.2126 * red + 0.7152 * green + 0.0722 * blue
    }
}

impl FromStr for Color {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut digits = text.trim().trim_start_matches('#').to_string();
        if digits.len() == 3 {
            digits = digits.chars().flat_map(|digit| [digit; 2]).collect();
        }
        let bytes = hex::decode(digits).ok().and_then(|it| it.try_into().ok());
        bytes
            .map(Self)
            .context("expected a colour in hex, as in '#0a7d55'")
    }
}

impl fmt::Display for Color {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "#{}", hex::encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_colour_can_be_read_on_every_ground_of_the_style_sheet() {
        let sheet = include_str!("pages/look/style.css");
        let grounds = |theme: usize| {
            ["--page: ", "--card: ", "--sunken: ", "--on-accent: "].map(|name| {
                let value = sheet.split(name).nth(theme).unwrap();
                value.split(';').next().unwrap().parse::<Color>().unwrap()
            })
        };
        let (light, dark) = (grounds(1), grounds(2));
        for number in 0..0x1000 {
            let color: Color = format!("{number:03x}").parse().unwrap();
            for (shade, grounds) in [
                (color.readable_on(LIGHT_GROUND, BLACK), light),
                (color.readable_on(DARK_GROUND, WHITE), dark),
            ] {
                for ground in grounds {
                    assert!(shade.contrast(ground) >= 4.5, "{color} on {ground}");
                }
            }
        }
        assert_eq!(BLACK.contrast(WHITE).round(), 21.0);
        let navy = "#123456".parse::<Color>().unwrap();
        assert_eq!(navy.readable_on(LIGHT_GROUND, BLACK), navy);
    }
}
