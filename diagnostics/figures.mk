# The commands that make the records of docs/results.md and docs/speed.md. See REPRODUCE.md.
RUN ?= frontier
NETWORK = $(RUN:-directed=)
MAPS ?= maps
SCORE = $(BIN)/wavesearch eval $(RUN) --threads 1 --save

# Route counts by network.
window_n.frontier := 1000
window_n.dense := 500
window_n.latent := 500
other_city_n.frontier := 500
other_city_n.dense := 250
other_city_n.latent := 250
maze_n.frontier := 2000
maze_n.dense := 500
maze_n.latent := 500
no_route_n.frontier := 500
no_route_n.dense := 200
no_route_n.latent := 200
munich_512_n.frontier := 200
munich_512_n.dense := 100
munich_512_n.latent := 100
munich_1000_n.frontier := 50
munich_1000_n.dense := 20
munich_1000_n.latent := 20

SCENARIOS := 8room_000 Boston_0_256 Paris_0_256 den520d random512-10-0
CITY_SCORES := $(addprefix score-,helsinki helsinki-walk monaco monaco-walk)
MAZE_SCORES := score-maze-house score-maze-thin
PACKAGED_SCORES := $(CITY_SCORES) $(MAZE_SCORES) score-no-route
OTHER_SCORES := score-walk score-buildings score-munich-large
FRONTIER_SCORES := score-maze-untrained score-short score-copenhagen score-moving-ai \
  score-prices score-maze-benchmarks score-maze-hard
RECORD_TARGETS := $(PACKAGED_SCORES) $(OTHER_SCORES) $(FRONTIER_SCORES) published-scores \
  dense-quick-score frontier-seeds dense-seeds ablations training-speed \
  bench commands-speed map-loading page-speed walk-graph worked-example tables
.PHONY: scores other-scores $(RECORD_TARGETS)
$(RECORD_TARGETS): | .venv/.installed

scores: $(PACKAGED_SCORES)
other-scores: $(OTHER_SCORES)
ifeq ($(NETWORK),frontier)
scores: score-maze-untrained score-short score-prices score-maze-benchmarks
other-scores: score-copenhagen score-moving-ai score-maze-hard
endif

$(CITY_SCORES): score-%:
	$(SCORE) --district $* --n $(window_n.$(NETWORK))
$(MAZE_SCORES) score-maze-untrained: score-%:
	$(SCORE) --district $* --n $(maze_n.$(NETWORK))
score-short:
	$(SCORE) --district monaco-walk --pairs short --n 2000
score-no-route:
	$(SCORE) --district monaco-walk --pairs no-route --n $(no_route_n.$(NETWORK))
score-walk score-buildings: score-%:
	$(SCORE) --district $(MAPS)/osm/amsterdam.osm.gz --district $(MAPS)/osm/munich.osm.pbf \
	  --obstacles $* --n $(other_city_n.$(NETWORK))
score-munich-large:
	$(SCORE) --district $(MAPS)/osm/munich.osm.pbf --window 512 --n $(munich_512_n.$(NETWORK))
	$(SCORE) --district $(MAPS)/osm/munich.osm.pbf --window 1000 --n $(munich_1000_n.$(NETWORK))
score-copenhagen:
	$(SCORE) --district $(MAPS)/osm/copenhagen.osm.pbf --pairs 2000-4000 --n 10
score-moving-ai:
	$(SCORE) $(SCENARIOS:%=--district $(MAPS)/movingai/%.map.scen) --n 200
	$(SCORE) --district $(MAPS)/movingai/maze512-4-0.map --pairs anywhere --n 100

score-prices:
	$(SCORE) --district price-fields --n 10000
	$(BIN)/python diagnostics/price_layers.py $(RUN) --threads 1 \
	  --out $(if $(filter frontier,$(RUN)),docs/records/price-layers,runs/$(RUN)/results)
score-maze-benchmarks:
	$(SCORE) --district maze-unique --district easy-to-hard-59 --n 1000
	$(SCORE) --district easy-to-hard-201 --n 200
	$(SCORE) --district easy-to-hard-801 --n 20
score-maze-hard:
	$(SCORE) --district $(MAPS)/maze-hard --n 1000

runs/frontier-seed%/config.json: | .venv/.installed
	$(BIN)/wavesearch train frontier --seed $* --set steps=60000 --threads 1
runs/dense-seed%/config.json: | .venv/.installed
	$(BIN)/wavesearch train dense --seed $* --threads 1
frontier-seeds: runs/frontier-seed1/config.json runs/frontier-seed2/config.json
	for run in $(notdir $(^D)); do \
	  $(BIN)/wavesearch eval $$run --district $(MAPS)/maze-hard --district maze-unique --n 1000 \
	    --threads 1 --out docs/records/seeds/$$run && cp runs/$$run/config.json docs/records/seeds/$$run \
	    || exit; \
	done
dense-seeds: runs/dense-seed1/config.json
	for run in dense dense-seed1; do for rule in walk buildings; do \
	  $(BIN)/wavesearch eval $$run --district $(MAPS)/osm/porto.osm.pbf --obstacles $$rule --n 150 \
	    --threads 1 --out docs/records/seeds/$$run || exit; \
	done; done
	cp $< docs/records/seeds/dense-seed1

ABLATIONS := $(addprefix frontier-,short no-own-pads no-price one-block conv no-blocked-logit plain-wave)
ablations: $(ABLATIONS:%=runs/%/config.json)
	$(BIN)/python diagnostics/frontier_ablations.py $(ABLATIONS) --district price-fields --n 1000 \
	  --threads 1 --trust-code --out docs/records/ablations

dense-quick-score: runs/dense-quick/config.json
	$(BIN)/wavesearch eval runs/dense-quick --district monaco --n 100 --threads 1 --engine torch \
	  --out docs/records/dense-quick
	cp $< docs/records/dense-quick

published-scores:
	$(BIN)/wavesearch eval published-small --threads 1 --save

OTHER_CITIES := $(addprefix $(MAPS)/osm/,porto.osm.pbf munich.osm.pbf amsterdam.osm.gz)
walk-graph:
	$(BIN)/python diagnostics/walk_graph_check.py \
	  $(addprefix data/extracts/,helsinki.osm.pbf monaco.osm.pbf) $(OTHER_CITIES) \
	  --out docs/records/walk-graph.json
map-loading:
	$(BIN)/python diagnostics/map_loading.py --xml $(MAPS)/osm/amsterdam.osm.gz \
	  $(OTHER_CITIES) $(MAPS)/osm/copenhagen.osm.pbf --out docs/records/map-loading.json
page-speed: .venv/.installed-dev
	$(BIN)/python diagnostics/page_speed.py --routes 200 --out docs/records/page.json
bench:
	$(BIN)/wavesearch bench frontier frontier-directed dense latent --engine onnx --map-type city \
	  --n 16 --max-distance 1024 --map $(MAPS)/osm/copenhagen.osm.pbf --out docs/records/speed.json
commands-speed: .venv/.installed-dev
	$(BIN)/wavesearch bench --part commands --out docs/records/commands.json
training-speed:
	$(BIN)/python diagnostics/training_speed.py frontier dense --out docs/records/training-speed.json

worked-example:
	$(BIN)/python diagnostics/worked_example.py --out docs/records/worked-example.png
tables:
	$(BIN)/python docs/tables

include diagnostics/prices.mk
