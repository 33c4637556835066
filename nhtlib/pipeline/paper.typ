// pandoc's template for the PDF. paper.lua has numbered the headings and captions already.
#set document(title: [$name$], author: "The nhtlib contributors", date: none)
#set page(paper: "a4", margin: (x: 2.5cm, top: 2.3cm, bottom: 2.5cm), numbering: "1")
#set text(font: "New Computer Modern", size: 10pt, lang: "en")
#set par(justify: true, leading: 0.62em, spacing: 1.05em)
#set list(spacing: 0.75em, indent: 0.4em)
#set enum(spacing: 0.75em, indent: 0.4em)
#show heading: set block(above: 1.5em, below: 0.8em)
#show heading: set text(size: 10.5pt)
#show heading.where(level: 1): set text(size: 12.5pt)
#show link: set text(fill: rgb("#00508a"))
#show raw.where(block: true): set text(size: 7pt)
#let horizontalrule = line(length: 100%)

#set image(width: 100%)
#set figure(numbering: none)
#show figure: set block(spacing: 1.4em)
#show figure.caption: it => block(width: 100%, sticky: it.position == top, align(left, text(8.5pt, it.body)))
// Figures float and long tables break, so that no page is left part empty.
#show figure.where(kind: image): set figure(placement: auto)
#show figure.where(kind: table): set figure.caption(position: top)
#show figure.where(kind: table): it => context {
  set block(breakable: measure(it.body, width: 16cm).height > 7.5cm)
  it
}

#set table(inset: (x: 4pt, y: 3.5pt), stroke: (_, y) => (bottom: if y == 0 { 0.6pt } else { 0.3pt + gray }))
#set table.hline(stroke: 0.6pt)
#set table.cell(breakable: false)
#show table.cell: set align(left)
#show table.cell.where(y: 0): strong
#show table: set par(justify: false, leading: 0.42em)
#show table: set text(font: "Libertinus Serif", size: 8pt)

// An appendix is in smaller type, and its figures stay with the text that leads to them.
#let appendices(rest) = {
  set text(size: 9pt)
  set image(width: 90%)
  show figure.where(kind: image): set figure(placement: none)
  rest
}

#let ledger(rest) = {
  set table(inset: (x: 3pt, y: 2.2pt))
  show table: set text(size: 7.5pt)
  rest
}

#block(width: 100%, below: 1.2em, {
  set par(justify: false, leading: 0.45em)
  text(15pt, weight: "bold", hyphenate: false)[$title$]
  v(0.1em)
  [The nhtlib contributors]
})

$body$
