-- A pandoc filter that numbers figures and tables by section, and gives each its caption.
-- A notebook puts "**Figure.** ..." after an image, and "**Table.** ..." before a table.

local function caption_of(block, kind)
  local first = block and block.t == "Para" and block.content[1]
  if first and first.t == "Strong" and pandoc.utils.stringify(first) == kind .. "." then
    return pandoc.Inlines({ table.unpack(block.content, 2) })
  end
end

local function is_image(block)
  return block.t == "Para" and #block.content == 1 and block.content[1].t == "Image"
end

-- _paper.py puts the columns' shares of the page in an attribute of a table that has to wrap.
local function set_widths(tbl)
  local column = 0
  for share in (tbl.attributes.widths or ""):gmatch("%S+") do
    column = column + 1
    tbl.colspecs[column][2] = tonumber(share)
  end
  tbl.attributes.widths = nil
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
    if block.t == "Table" then
      set_widths(block)
    end
    out:insert(block)
    i = i + 1
  end
  doc.blocks = out
  return doc
end
