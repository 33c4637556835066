-- A pandoc filter that numbers figures and tables by section, and gives each its caption.
-- A notebook puts "**Figure.** ..." after an image, and "**Table.** ..." before a table.

local LINE = 125 -- about the characters in a line of a table

local function caption_of(block, kind)
  local first = block and block.t == "Para" and block.content[1]
  if first and first.t == "Strong" and pandoc.utils.stringify(first) == kind .. "." then
    return pandoc.Inlines({ table.unpack(block.content, 2) })
  end
end

local function is_image(block)
  return block.t == "Para" and #block.content == 1 and block.content[1].t == "Image"
end

-- Shares the page among the columns: each gets its longest word, and long texts get the rest.
local function fit_columns(tbl)
  local words, cells, rows = {}, {}, tbl.head.rows .. tbl.bodies[1].body
  for r, row in ipairs(rows) do
    for c, cell in ipairs(row.cells) do
      local text = pandoc.utils.stringify(cell.contents)
      cells[c] = math.max(cells[c] or 1, r > 1 and utf8.len(text) or 1)
      for word in text:gmatch("[^ ]+") do
        words[c] = math.max(words[c] or 1, utf8.len(word))
      end
    end
  end
  local least, extra, all_least, all_extra, wraps = {}, {}, 0, 0, false
  for c, longest in ipairs(cells) do
    wraps = wraps or longest > 40
    least[c] = 3 + (words[c] or 1)
    extra[c] = math.max(0, math.min(longest, 4 * math.sqrt(longest)) + 3 - least[c])
    all_least, all_extra = all_least + least[c], all_extra + extra[c]
  end
  if wraps then
    local spare = math.max(0, LINE - all_least)
    for c, spec in ipairs(tbl.colspecs) do
      spec[2] = (least[c] + spare * extra[c] / math.max(1, all_extra)) / (all_least + spare)
    end
  end
end

function Pandoc(doc)
  local blocks, out, section, counts = doc.blocks, pandoc.List(), 0, {}

  local function numbered(kind, caption)
    counts[kind] = (counts[kind] or 0) + 1
    local title = string.format("%s %d.%d.", kind, section, counts[kind])
    return pandoc.Caption({ pandoc.Plain({ pandoc.Strong(title) } .. caption) })
  end

  local i = 1
  while i <= #blocks do
    local block, following = blocks[i], blocks[i + 1]
    if block.t == "Header" and block.level > 1 then
      block.classes:insert("unnumbered") -- so that "section 5.9" is always the original paper's
    elseif block.t == "Header" and not block.classes:includes("unnumbered") then
      section, counts = section + 1, {}
    elseif is_image(block) and caption_of(following, "Figure") then
      local caption, image = caption_of(following, "Figure"), block.content[1]
      image.caption = pandoc.Inlines(pandoc.utils.stringify(caption))
      block, i = pandoc.Figure({ pandoc.Plain({ image }) }, numbered("Figure", caption)), i + 1
    elseif following and following.t == "Table" and caption_of(block, "Table") then
      following.caption = numbered("Table", caption_of(block, "Table"))
      block, i = following, i + 1
    end
    if block.t == "Table" and #block.bodies > 0 then
      fit_columns(block)
    end
    out:insert(block)
    i = i + 1
  end
  doc.blocks = out
  return doc
end
