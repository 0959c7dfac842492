//! The page around the plots, and the one way that text gets into it.

/// Text from the user's data, as HTML that shows it as it is. Beyond `most` characters it is cut.
pub(super) fn escape(text: &str, most: usize) -> String {
    let mut shown: String = text.chars().take(most).collect();
    if shown.len() < text.len() {
        shown.push('…');
    }
    html_escape::encode_safe(&shown).into_owned()
}

const STYLE: &str = "
body { font: 16px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1100px; margin: 1.5rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: .4rem } p { margin: .4rem 0 } .warning { color: #9a3b00 }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 1.2rem 2rem; margin: 1.2rem 0 }
figure { margin: 0 } h2 { font-size: 1rem; margin: 0 } figcaption { font-size: .85rem; color: #56606e }
svg { width: 100%; height: auto; font-size: 12px } svg text { fill: #39424e }
table { border-collapse: collapse; margin-bottom: 1.2rem } td, th { padding: .1rem 1.4rem .1rem 0; text-align: right } td:first-child, th:first-child { text-align: left }
";

/// A page under construction. Its methods take plain text, and escape it.
pub(super) struct Page {
    title: String,
    paragraphs: String,
    figures: String,
    tables: String,
}

impl Page {
    pub fn new(title: &str) -> Self {
        Self {
            title: escape(title, 200),
            paragraphs: String::new(),
            figures: String::new(),
            tables: String::new(),
        }
    }

    pub fn say(&mut self, text: &str) {
        self.paragraphs += &format!("<p>{}</p>\n", escape(text, 1000));
    }

    pub fn warn(&mut self, text: &str) {
        self.paragraphs += &format!("<p class=\"warning\">Warning: {}.</p>\n", escape(text, 1000));
    }

    pub fn show(&mut self, title: &str, plot: &super::plot::Plot, caption: &str) {
        let (title, caption) = (escape(title, 200), escape(caption, 500));
        self.figures += &format!(
            "<figure><h2>{title}</h2>{}<figcaption>{caption}</figcaption></figure>\n",
            plot.to_svg()
        );
    }

    pub fn list(&mut self, title: &str, items: impl Iterator<Item = String>) {
        let items: String =
            items.map(|item| format!("<li>{}</li>\n", escape(&item, 400))).collect();
        self.tables += &format!("<h2>{}</h2>\n<ol>\n{items}</ol>\n", escape(title, 200));
    }

    pub fn tabulate(&mut self, headings: &[&str], rows: impl Iterator<Item = Vec<String>>) {
        let line = |tag: &str, cells: &[&str]| {
            let cells: String =
                cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell, 100))).collect();
            format!("<tr>{cells}</tr>\n")
        };
        let body: String = rows
            .map(|row| line("td", &row.iter().map(String::as_str).collect::<Vec<_>>()))
            .collect();
        self.tables += &format!("<table>\n{}{body}</table>\n", line("th", headings));
    }

    pub fn finish(self) -> String {
        let Self { title, paragraphs, figures, tables } = self;
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>\n{paragraphs}\
             <div class=\"plots\">\n{figures}</div>\n{tables}</html>\n"
        )
    }
}
