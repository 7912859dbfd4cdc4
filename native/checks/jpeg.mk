# The JPEG decoder against the system's libjpeg-turbo (libjpeg62-turbo-dev), which only this links.
JPEG := $(wildcard native/jpeg/*.cpp)
JPEG_FUZZED := $(filter-out %/batch.cpp,$(JPEG)) native/buffer.cpp native/checks/fuzz_jpeg.cpp \
	$(addprefix native/image/,avx2.cpp channels.cpp exif.cpp loops.cpp)

.PHONY: fuzz-jpeg

fuzz: fuzz-jpeg

fuzz-jpeg: $(CHECKS)/fuzz_jpeg
	@$< -seed=1 -max_len=6000 -len_control=0 -timeout=20 $(FUZZ_LIMIT) \
		-artifact_prefix=$(CHECKS)/jpeg- > $(CHECKS)/jpeg.log 2>&1 \
		|| { tail -n 40 $(CHECKS)/jpeg.log; exit 1; }
	@echo "jpeg: $$(tail -n 2 $(CHECKS)/jpeg.log | tr '\n' ' ')"

$(CHECKS)/fuzz_jpeg: $(JPEG_FUZZED:%.cpp=$(CHECKS)/jpeg/%.o)
	@$(CLANG) $(SANITIZE) -fsanitize=fuzzer $^ -ljpeg -o $@

# Tracing each comparison would make the loops over pixels several times as slow.
$(CHECKS)/jpeg/%.o: %.cpp $(HEADERS)
	@mkdir -p $(@D)
	@$(CLANG) $(CHECK_FLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link \
		$(if $(findstring header,$<),,-fno-sanitize-coverage=trace-cmp) -c $< -o $@
