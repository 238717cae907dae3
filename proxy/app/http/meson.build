proxy_sources += files(
  'advice.c',
  'history.c',
  'http.c',
  'pages.c',
  'prometheus.c',
  'status_json.c',
)
proxy_sources += custom_target('status-page', output: 'status_html.c',
  input: ['status.html', 'status.css', 'status.js'],
  command: [find_program('embed.py'), '@OUTPUT@', 'kw_status_html', '@INPUT@'])
