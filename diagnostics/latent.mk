# The commands that make the latent network's records, beside `make scores RUN=latent`.
LATENT_RECORDS := docs/records/latent
LATENT_TARGETS := latent-maze-scores latent-quick-score latent-ablations latent-arrival latent-ladder
.PHONY: $(LATENT_TARGETS)
$(LATENT_TARGETS): | .venv/.installed

PORTO_BUILDINGS = --district $(MAPS)/osm/porto.osm.pbf --obstacles buildings
# (run, options): score a run, and keep its config beside the record.
score_latent = $(BIN)/wavesearch eval runs/$(1) $(2) --threads 1 --out $(LATENT_RECORDS)/$(1) \
  && cp runs/$(1)/config.json $(LATENT_RECORDS)/$(1)

runs/latent-maze-hard-seed%/config.json: | .venv/.installed
	$(BIN)/wavesearch train latent-maze-hard --district $(MAPS)/maze-hard/train --seed $* --threads 1
latent-maze-scores: RUN = latent-maze-hard
latent-maze-scores: $(foreach seed,1 2,runs/latent-maze-hard-seed$(seed)/config.json)
	$(SCORE) $(LATENT_MAZES) --district easy-to-hard-59 --n 1000
	$(SCORE) --district easy-to-hard-201 --n 100
	for run in $(notdir $(^D)); do $(call score_latent,$$run,$(LATENT_MAZES) --n 1000) || exit; done
LATENT_MAZES = --district $(MAPS)/maze-hard --district maze-unique

latent-quick-score:
	test -e runs/latent-quick-seed0/config.json || $(BIN)/wavesearch train latent-quick --threads 1
	$(call score_latent,latent-quick-seed0,$(PORTO_BUILDINGS) --n 200)

LATENT_ABLATIONS := $(addprefix latent-,short no-deadline no-rest-state one-start every-start gru)
latent-ablations:
	for seed in 0 1 2; do for recipe in $(LATENT_ABLATIONS); do \
	  run=$$recipe-seed$$seed; \
	  { test -e runs/$$run/config.json || $(BIN)/wavesearch train $$recipe --seed $$seed --threads 1; } && \
	  $(call score_latent,$$run,$(PORTO_BUILDINGS) --window 128 --n 50 --max-passes 32) || exit; \
	done; done

latent-arrival:
	$(BIN)/python diagnostics/latent_arrival.py latent --out $(LATENT_RECORDS)/arrival.png

# The routes of `make baselines`.
latent-ladder:
	$(BIN)/wavesearch eval latent --district helsinki --district monaco --n 200 --threads 1 \
	  --out $(LATENT_RECORDS)/ladder
