"""The preview's style sheet."""

STYLE = """
:root { color-scheme: light dark; --page: #f3f4f8; --card: #fff; --ink: #1b2130; --soft: #626c80; --line: #e0e3eb;
  --chip: #eef0f6; --accent: #2563eb; --bad: #c92a2a; --mono: ui-monospace, Menlo, Consolas, monospace }
@media (prefers-color-scheme: dark) {
  :root { --page: #10131a; --card: #1a1e28; --ink: #e7eaf1; --soft: #98a1b3; --line: #2d3342; --chip: #262b38;
    --accent: #7aa5ff; --bad: #ff8787 } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 28px 24px 64px; max-width: 1280px; background: var(--page); color: var(--ink);
  font: 14px/1.5 Inter, system-ui, sans-serif; overflow-wrap: anywhere }
h1, h2, h3, h4, p, ul, figure, blockquote { margin: 0; padding: 0 }
h1 { font-size: 15px; color: var(--soft); font-weight: 500 }
h1 b { color: var(--accent); margin-right: 8px; font-size: 18px }
h2 { font-size: 26px; letter-spacing: -.02em }
h2 small { font-size: 16px; margin-left: 10px; letter-spacing: 0 }
h3 { font-size: 15px; margin-right: 6px }
h4 { font-size: 13px; margin-bottom: 8px }
h4 small { margin-left: 10px }
small, figcaption, section > p, .target, .aside > p { color: var(--soft); font-size: 12px; font-weight: 400 }
code, td:not(:last-child) { font: 12px/1.6 var(--mono) }
img, video, audio, svg { display: block; width: 100%; border-radius: 4px }
figure > img + img { margin-top: 3px }
figcaption { text-align: center; font-size: 11px; margin-top: 2px }
header, nav, .facts, .target, .inline { display: flex; flex-wrap: wrap; align-items: center; gap: 6px }
header { justify-content: space-between }
nav a, .chip, .share { padding: 2px 10px; border-radius: 6px; background: var(--chip); font-size: 12px }
nav a { background: var(--card); color: var(--ink); text-decoration: none; border: 1px solid var(--line) }
.chip { color: var(--soft) }
.chip b, .share { color: var(--ink) }
section { margin-top: 24px }
section + section { margin-top: 56px }
.card { margin-top: 14px; padding: 16px 20px; border: 1px solid var(--line); border-radius: 12px;
  background: var(--card) }
.bad { border-color: var(--bad) }
.bad h3 { color: var(--bad) }
.bad li { margin: 6px 0 0 18px }
.bad li code { margin-right: 8px; font-weight: 600 }
.panel { margin-top: 16px }
.grid { display: grid; gap: 4px }
.beside { display: grid; grid-template-columns: 240px minmax(0, 1fr); gap: 20px; align-items: start }
.spectra img { max-height: 200px }
.spectra.single img { height: 160px }
.still { max-width: 448px }
.wall { margin: 0 0 10px 140px }
.strip { display: grid; grid-template-columns: 130px minmax(0, 1fr); gap: 10px; align-items: center; margin-top: 4px;
  font-size: 12px }
.strip small, blockquote small, .text small { display: block; font-size: 11px }
.target { margin-top: 8px }
.share { min-width: 170px; display: flex; justify-content: space-between; gap: 12px;
  background: linear-gradient(90deg, #12a56655 var(--share), var(--chip) var(--share)) }
svg text:not([fill]) { fill: var(--soft) }
svg .rule { stroke: var(--line) }
svg .tick { text-anchor: middle; font-size: 12px }
svg .offset { font-weight: 600 }
svg text.name { fill: #fff; paint-order: stroke; stroke-linejoin: round; font-weight: 600; pointer-events: none }
.aside { padding-left: 16px }
.legend { list-style: none; margin-top: 8px; font-size: 13px }
.legend i { display: inline-block; width: 10px; height: 10px; border-radius: 3px; margin-right: 6px }
.legend b { margin: 0 14px 0 6px }
.inline { margin-left: 140px; font-size: 12px }
blockquote { margin-bottom: 12px; padding-left: 12px; border-left: 3px solid #ff2d87; font-size: 18px;
  white-space: pre-wrap }
.runs { display: flex; height: 22px; border-radius: 4px; overflow: hidden }
.conversation, .crops { display: flex; flex-wrap: wrap; gap: 12px 20px; align-items: start }
.crops, .crops > div { max-width: 100% }
.text { flex: 1 1 320px }
.text p { margin-bottom: 8px; padding-left: 10px; border-left: 3px solid; white-space: pre-wrap }
.mark { margin: 0 3px; padding: 1px 6px; border-radius: 4px; background: #8fb4f555; font: 11px var(--mono);
  white-space: nowrap }
.loss { background: #12a56638 }
table { width: 100%; margin-top: 8px; border-collapse: collapse }
th { text-align: left; color: var(--soft); font-size: 12px; font-weight: 500 }
th, td { padding: 3px 16px 3px 0; border-bottom: 1px solid var(--line); font-size: 12px }
.steps { margin-top: 8px }
.steps small { min-width: 48px }
@media (max-width: 720px) {
  .beside, .strip { grid-template-columns: minmax(0, 1fr) }
  .wall, .inline { margin-left: 0 } }
"""
