# Checks of the kernels without Python. They need clang; `arm` needs g++ for aarch64 and qemu-user.
CLANG ?= clang++
ARM_CXX ?= aarch64-linux-gnu-g++
FUZZ_TARGETS := framing salvage ranges pack example sequence vectors scalars tensor splice idx
FUZZ_LIMIT ?= -max_total_time=300
CHECKS := build/checks
KERNELS := $(wildcard native/*.cpp)
TESTED := $(KERNELS) $(wildcard $(addprefix native/,deflate/*.cpp image/*.cpp jpeg/*.cpp checks/*_test.cpp))
HEADERS := $(wildcard native/*.h native/*/*.h)
CHECK_FLAGS := -std=c++20 -Inative -Wall -Wextra -Werror -ffp-contract=off
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS \
	-DRECMILL_HEAP_ONLY

.PHONY: fuzz fuzz-records tsan arm

fuzz: fuzz-records

fuzz-records: $(FUZZ_TARGETS:%=fuzz-%)

fuzz-%: $(CHECKS)/fuzz $(CHECKS)/seeds
	@RECMILL_FUZZ_TARGET=$* $< -seed=1 -max_len=6000 -timeout=20 $(FUZZ_LIMIT) \
		-artifact_prefix=$(CHECKS)/$*- $(CHECKS)/seeds/$* > $(CHECKS)/$*.log 2>&1 \
		|| { tail -n 40 $(CHECKS)/$*.log; exit 1; }
	@echo "$*: $$(tail -n 1 $(CHECKS)/$*.log)"

$(CHECKS)/seeds: native/checks/seeds.py | $(VENV)/.core
	$(BIN)/python $< $@
	touch $@

$(CHECKS)/fuzz: $(patsubst %.cpp,$(CHECKS)/asan/%.o,$(KERNELS) native/checks/fuzz.cpp)
	@$(CLANG) $(SANITIZE) -fsanitize=fuzzer $^ -o $@

$(CHECKS)/asan/%.o: %.cpp $(HEADERS)
	@mkdir -p $(@D)
	@$(CLANG) $(CHECK_FLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link -c $< -o $@

tsan: $(TESTED:%.cpp=$(CHECKS)/tsan/%.o)
	@$(CXX) -fsanitize=thread $^ -o $(CHECKS)/tsan/test
	setarch -R $(CHECKS)/tsan/test

$(CHECKS)/tsan/%.o: %.cpp $(HEADERS)
	@mkdir -p $(@D)
	@$(CXX) $(CHECK_FLAGS) -O1 -fsanitize=thread -c $< -o $@

arm: $(TESTED:%.cpp=$(CHECKS)/aarch64/%.o)
	@$(ARM_CXX) -static -pthread $^ -o $(CHECKS)/aarch64/test
	qemu-aarch64 $(CHECKS)/aarch64/test

$(CHECKS)/aarch64/%.o: %.cpp $(HEADERS)
	@mkdir -p $(@D)
	@$(ARM_CXX) $(CHECK_FLAGS) -O2 -c $< -o $@
