//! The targets as a bar chart in SVG.

const ROW: usize = 20;
const TOP: usize = 30;
const WIDTH: usize = 860;
/// Where a margin of 1 lies, and how long a doubling is.
const GOAL_X: f64 = 600.0;
const DOUBLING: f64 = 70.0;

/// Each bar leads from the goal to its margin, on a logarithmic scale.
pub fn draw(bars: &[(String, f64)]) -> String {
    let height = TOP + ROW * bars.len() + 10;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" font-family=\"sans-serif\" \
         font-size=\"12\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <text x=\"{GOAL_X}\" y=\"18\" text-anchor=\"middle\">← missed · the goal · met →</text>\n"
    );
    for (y, (name, margin)) in (TOP..).step_by(ROW).zip(bars) {
        let end = GOAL_X + margin.log2().clamp(-2.0, 3.0) * DOUBLING;
        let (left, right, colour) = if *margin < 1.0 { (end, GOAL_X, "#c2571a") } else { (GOAL_X, end, "#2a7ab0") };
        let (name, line) = (name.replace('&', "&amp;").replace('<', "&lt;"), y + 12);
        svg += &format!(
            "<text x=\"8\" y=\"{line}\">{name}</text>\
             <rect x=\"{left:.0}\" y=\"{y}\" width=\"{:.0}\" height=\"15\" fill=\"{colour}\"/>\
             <text x=\"{:.0}\" y=\"{line}\">{margin:.2}</text>\n",
            right - left,
            right + 6.0
        );
    }
    svg + &format!("<path d=\"M{GOAL_X} {}V{}\" stroke=\"#444\"/>\n</svg>\n", TOP - 5, height - 5)
}
