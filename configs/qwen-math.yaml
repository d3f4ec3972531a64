# Qwen2.5-Math: as ToRA, but cells build on each other and the last expression is printed.
extends: tora
state: kept
echo: wrap
