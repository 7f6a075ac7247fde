-- Uses Forewarn as a person would, and prints what Neovim showed.
local function wait(condition)
  assert(vim.wait(120000, condition, 20), "timed out")
end

vim.cmd("filetype on")
vim.cmd.edit(arg[1])
local buffer, seen = vim.api.nvim_get_current_buf(), {}
local function text_of(found)
  return vim.api.nvim_buf_get_text(buffer, found.lnum, found.col, found.end_lnum, found.end_col, {})[1]
end

wait(function() return #vim.diagnostic.get(buffer) > 0 end)
local found = vim.diagnostic.get(buffer)[1]
seen.squiggle = { found.code, text_of(found) }

wait(function() return #vim.lsp.inlay_hint.get({ bufnr = buffer }) > 0 end)
seen.hints = vim.tbl_map(function(each) return each.inlay_hint.label end, vim.lsp.inlay_hint.get({ bufnr = buffer }))

vim.api.nvim_win_set_cursor(0, { found.lnum + 1, found.col })
vim.lsp.buf.hover()
wait(function() return vim.b[buffer].lsp_floating_preview ~= nil end)
local float = vim.api.nvim_win_get_buf(vim.b[buffer].lsp_floating_preview)
seen.hover = table.concat(vim.api.nvim_buf_get_lines(float, 0, -1, false), "\n")

-- A fix comes a moment after its squiggle.
wait(function()
  vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.isPreferred end })
  return vim.wait(500, function() return vim.bo[buffer].modified end, 20)
end)
wait(function() return #vim.diagnostic.get(buffer) == 0 end)
vim.cmd("silent write")
io.stdout:write(vim.json.encode(seen))
