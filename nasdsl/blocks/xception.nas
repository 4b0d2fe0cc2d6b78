# Xception: Chollet 2017.

# Two separable convolutions with a skip around them. A stride of 2 halves the map by pooling.
block xception_unit(units, stride=1, kernel=3, activation=relu) {
  residual {
    sepconv[2] units=units kernel=kernel bias=false norm=batch activation=activation
    if stride > 1 {
      maxpool size=3 stride=stride
    }
  }
}

# A whole network: a stem, `depth` units at one size, and an exit unit twice as wide.
block xception(units=256, depth=4, stem=64, kernel=3, activation=relu) {
  conv name=entry units=stem kernel=kernel stride=2 padding=same bias=false norm=batch
    activation=activation
  # Large images are halved until they are as small as those of the original's middle flow.
  stack[4] name=shrink {
    if input.size > 24 {
      xception_unit units=units stride=2 kernel=kernel activation=activation
    }
  }
  xception_unit[depth] name=middle units=units kernel=kernel activation=activation
  xception_unit name=exit units=(2 * units) stride=2 kernel=kernel activation=activation
}
