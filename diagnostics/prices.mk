# The shipped price run, and the records of docs/prices.md. See REPRODUCE.md.
PRICE_CITIES := $(addprefix $(MAPS)/osm/,amsterdam.osm.gz munich.osm.pbf)
.PHONY: footways price-scores

footways: | .venv/.installed
	directory=$$(mktemp -d) && trap 'rm -r "$$directory"' EXIT && \
	$(BIN)/python diagnostics/walking_routes.py data/extracts/helsinki.osm.pbf --n 500 \
	  --out "$$directory/routes" && \
	$(BIN)/wavesearch train footways --examples "$$directory/routes" --threads 1 \
	  --out runs/footways --overwrite

price-scores: | .venv/.installed
	$(BIN)/python diagnostics/price_scores.py $(MAPS)/osm/porto.osm.pbf data/extracts/monaco.osm.pbf \
	  $(PRICE_CITIES) --out docs/records/prices/scores.json
	$(BIN)/wavesearch eval frontier --prefer footways --district monaco-walk \
	  $(PRICE_CITIES:%=--district %) --n 350 --threads 1 --out docs/records/prices
