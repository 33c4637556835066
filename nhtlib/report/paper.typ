// pandoc's template for the PDF. paper.lua has numbered the captions already.
#set document(title: [$title$], author: "$author$", date: none)
#set page(paper: "a4", margin: (x: 2cm, y: 2.2cm), numbering: "1")
#set text(size: 10.5pt, lang: "en")
#set par(justify: true)
#set heading(numbering: "1")
#show heading: set block(above: 1.6em, below: 0.9em)
#show heading.where(level: 1): set block(above: 2.2em)
#show link: set text(fill: rgb("#0072b2"))
#let horizontalrule = line(length: 100%)

#set image(width: 100%)
#set figure(numbering: none)
#show figure: set block(spacing: 1.5em)
#show figure.caption: it => block(width: 100%, sticky: it.position == top, align(left, text(9pt, it.body)))
#show figure.where(kind: table): set figure.caption(position: top)
// Only a long table may break across pages.
#show figure.where(kind: table): it => context {
  set block(breakable: measure(it.body, width: 17cm).height > 7cm)
  it
}

#set table(inset: (x: 4pt, y: 3.5pt), stroke: (_, y) => (bottom: if y == 0 { 0.6pt } else { 0.3pt + gray }))
#set table.hline(stroke: 0.6pt)
#set table.cell(breakable: false)
#show table.cell: set align(left)
#show table.cell.where(y: 0): strong
#show table: set par(justify: false, leading: 0.45em)
#show table: set text(size: 8pt)

#align(center, block(width: 100%, above: 1cm, {
  set par(justify: false)
  text(19pt, weight: "bold")[$title$]
  v(0.2em)
  text(12pt)[$author$]
}))
#outline(depth: 1)

$body$
