# The commands that make the comparisons of docs/results.md. An existing run is not trained again.
COMPARISONS := compare-helsinki-256 compare-monaco-256 compare-division
COMPARE = $(BIN)/wavesearch compare --threads 1 --out docs/records/baselines/$*

.PHONY: baselines $(COMPARISONS)
baselines: $(COMPARISONS)

runs/%/config.json: | .venv/.installed
	$(BIN)/wavesearch train $* --threads 1 --out $(@D)

compare-helsinki-256 compare-monaco-256: compare-%: runs/published-256/config.json runs/unet-256/config.json
	$(COMPARE) unet-256 published-256 dense frontier straight --district $(*:-256=) --window 256 --n 200
compare-division: compare-%: runs/unet-mazes/config.json
	$(COMPARE) frontier unet-mazes --district division
