lua_parts = files(
  'lua/audit.lua', 'lua/journal.lua', 'lua/memory.lua', 'lua/owner.lua', 'lua/plain.lua',
  'lua/repair.lua', 'lua/unite.lua',
  'lua/batch.lua', 'lua/begin.lua', 'lua/elements.lua', 'lua/inspect.lua', 'lua/marker.lua',
  'lua/page.lua', 'lua/pick.lua', 'lua/prepare.lua', 'lua/reclaim.lua', 'lua/register.lua',
  'lua/rights.lua', 'lua/steer.lua', 'lua/step.lua', 'lua/turn.lua', 'lua/unregister.lua',
  'lua/upkeep.lua', 'lua/walk.lua', 'lua/whole.lua',
  '../cure/lua/close.lua', '../cure/lua/delete.lua', '../cure/lua/describe.lua',
  '../cure/lua/discard.lua', '../cure/lua/expand.lua', '../cure/lua/guard.lua',
  '../cure/lua/length.lua', '../cure/lua/reopen.lua', '../cure/lua/shift.lua',
  '../cure/lua/swap.lua', '../cure/lua/trim.lua', '../cure/lua/sieve.lua',
  '../cure/lua/witness.lua',
)
core_sources += custom_target('scripts', input: lua_parts, output: 'embedded.c',
  command: [find_program('embed.py'), '@OUTPUT@', '@INPUT@'])
core_sources += files('batch.c', 'exposure.c', 'forms.c', 'marker.c', 'names.c', 'pace.c', 'registry.c',
  'scripts.c', 'sizing.c')
unit_tests += ['layout']
