//! Draws the ratios as an SVG chart. The scale is logarithmic around 1, so half the speed is a bar
//! as long as twice the speed.

const WIDTH: f64 = 920.0;
const LABELS_WIDTH: f64 = 470.0;
/// Beyond the longest bar on each side, for its figure.
const MARGIN: f64 = 48.0;
const ROW_HEIGHT: f64 = 22.0;
const HEADER_HEIGHT: f64 = 48.0;
const CENTRE: f64 = (WIDTH + LABELS_WIDTH) / 2.0;
/// A pair that the colour-blind can tell apart.
const WIN: &str = "#0072b2";
const LOSS: &str = "#d55e00";

pub struct Bar {
    pub label: String,
    /// Above 1 favours Cenote.
    pub ratio: f64,
    /// The lowest and highest ratio of any round.
    pub range: (f64, f64),
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{words}</text>\n")
}

fn line(from: (f64, f64), to: (f64, f64), colour: &str) -> String {
    format!("<path d='M{:.1} {:.1}L{:.1} {:.1}' stroke='{colour}'/>\n", from.0, from.1, to.0, to.1)
}

pub fn draw(bars: &[Bar]) -> String {
    let extremes = bars.iter().flat_map(|bar| [bar.range.0, bar.range.1]);
    let doublings = extremes.map(|ratio| ratio.log2().abs().ceil()).fold(1.0, f64::max);
    let place = |ratio: f64| CENTRE + ratio.log2() / doublings * (WIDTH - CENTRE - MARGIN);
    let height = HEADER_HEIGHT + ROW_HEIGHT * (bars.len() as f64 + 0.5);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n"
    );
    svg += &text(CENTRE - 12.0, 16.0, "end", "btrfs is faster");
    svg += &text(CENTRE + 12.0, 16.0, "start", "Cenote is faster");
    for power in -(doublings as i32)..=doublings as i32 {
        let (x, times) = (place(2f64.powi(power)), 1u64 << power.abs());
        let name = if power < 0 { format!("1/{times}") } else { format!("{times}x") };
        svg += &text(x, HEADER_HEIGHT - 10.0, "middle", &name);
        svg +=
            &line((x, HEADER_HEIGHT - 4.0), (x, height), if power == 0 { "black" } else { "#ddd" });
    }
    for (row, Bar { label, ratio, range }) in bars.iter().enumerate() {
        let y = HEADER_HEIGHT + ROW_HEIGHT * (row as f64 + 0.5);
        let label = label.rsplit_once(" (").map_or(&**label, |(name, _unit)| name);
        let label = label.replace('&', "&amp;").replace('<', "&lt;");
        let (end, low, high) = (place(*ratio), place(range.0), place(range.1));
        let (colour, x, anchor) =
            if *ratio < 1.0 { (LOSS, low - 4.0, "end") } else { (WIN, high + 4.0, "start") };
        svg += &text(LABELS_WIDTH, y + 4.0, "end", &label);
        svg += &format!(
            "<rect x='{:.1}' y='{:.1}' width='{:.1}' height='14' fill='{colour}'>\
             <title>{label}: {ratio:.2}x</title></rect>\n",
            end.min(CENTRE),
            y - 7.0,
            (end - CENTRE).abs(),
        );
        svg += &line((low, y), (high, y), "black");
        svg += &text(x, y + 4.0, anchor, &format!("{ratio:.2}x"));
    }
    svg + "</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_as_long_as_the_same_win() {
        let bar = |ratio| Bar { label: "a < b (ms)".into(), ratio, range: (ratio, ratio) };
        let svg = draw(&[bar(4.0), bar(0.25)]);
        for (colour, figure) in [(WIN, "4.00"), (LOSS, "0.25")] {
            let drawn =
                format!("width='177.0' height='14' fill='{colour}'><title>a &lt; b: {figure}x");
            assert!(svg.contains(&drawn), "{svg}");
        }
    }
}
