# The commands behind docs/records/walkers. A run that exists is not trained again.
SEEDS ?= 0 1 2
WALKERS := overhead blind spider spider-no-look tiny local local-lstm

# A variant is a recipe, and overrides of its keys.
variant.overhead-2-layers := overhead-plain
variant.overhead-4-layers := overhead-plain size.depth=4
variant.overhead-5-layers := overhead-plain size.depth=5
variant.overhead-2-of-5x5 := overhead-plain size.kernel=5
variant.overhead-2-wide := overhead-plain size.width=64
variant.spider-no-look-no-hand := spider-no-look task.hand_weight=0
variant.local-3x3-bare := local size.view=3 size.extras=[]
variant.local-5x5-bare := local size.extras=[]
variant.local-history := local size.extras=["history"]
variant.local-history-offset := local size.extras=["history","offset"]
VARIANTS := $(sort $(patsubst variant.%,%,$(filter variant.%,$(.VARIABLES))))
WALKER_RUNS := $(foreach seed,$(SEEDS),$(addprefix runs/walker-seeds/,$(addsuffix .$(seed),$(WALKERS) $(VARIANTS))))

.PHONY: walkers walker-runs
walker-runs: $(WALKER_RUNS:%=%/config.json)
walkers: walker-runs
	$(BIN)/wavesearch walkers $(WALKER_RUNS) --n 1000 --out runs/walker-seeds
	cp runs/walker-seeds/walkers.json docs/records/walkers/
	$(BIN)/python docs/tables

walker_recipe = $(or $(variant.$(basename $*)),$(basename $*))
runs/walker-seeds/%/config.json:
	$(BIN)/wavesearch train walkers/$(firstword $(walker_recipe)) --threads 1 --out $(@D) \
	  --seed $(subst .,,$(suffix $*)) $(foreach setting,$(wordlist 2,9,$(walker_recipe)),--set '$(setting)')
