# Builds and checks every model under $(MODELS). $(OUT)/NAME.json gets the digest to pin.
#
#   make                                        with this machine's cache
#   make REMOTE_CACHE=https://HOST/PATH         and one that a team shares
#
# Each model is a folder with model.onnx and test_data_set_0.

MIGX ?= migx-aot
MODELS ?= ..
OUT ?= out
FLAGS ?= --target cpu
CACHE := $(if $(REMOTE_CACHE),--remote-cache '$(REMOTE_CACHE)')

NAMES := $(patsubst $(MODELS)/%/model.onnx,%,$(wildcard $(MODELS)/*/model.onnx))

.PHONY: all always
.DELETE_ON_ERROR:

all: $(NAMES:%=$(OUT)/%.migx) $(NAMES:%=$(OUT)/%.checked)

# The depfile adds the external weights. The report holds the key and the digest. The command is
# not echoed, as the URL may hold a password.
$(OUT)/%.migx: $(MODELS)/%/model.onnx $(OUT)/settings
	@echo building $@
	@$(MIGX) build $< -o $@ $(FLAGS) $(CACHE) --depfile $(OUT)/$*.d --json > $(OUT)/$*.json

$(OUT)/%.checked: $(OUT)/%.migx
	$(MIGX) verify $< --data $(MODELS)/$*/test_data_set_0
	@touch $@

# Changes only when the flags or the compiler do, which then rebuilds everything.
$(OUT)/settings: always
	@mkdir -p $(OUT)
	@{ echo '$(FLAGS)'; $(MIGX) --version; } > $@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

-include $(NAMES:%=$(OUT)/%.d)
