# Inverted bottlenecks: Sandler et al. 2018, with squeeze-and-excite from Hu et al. 2018.

# Weighs each channel by a small network that sees the whole map. `ratio` is that network's width.
block squeeze_excite(ratio=0.25) {
  let channels = input.units
  parallel merge=multiply {
    identity
    stack {
      globalpool
      dense units=max(1, round(channels * ratio))
      dense units=channels activation=sigmoid
    }
  }
}

# Widen, filter each channel, narrow again. There is a skip only where the shape stays.
block inverted_bottleneck(units, stride=1, expand=4, kernel=3, se=0, activation=relu6) {
  residual mismatch=omit {
    if expand != 1 {
      conv name=widen units=round(input.units * expand) kernel=1 bias=false norm=batch
        activation=activation
    }
    depthwise kernel=kernel stride=stride bias=false norm=batch activation=activation
    if se > 0 {
      squeeze_excite ratio=se
    }
    conv name=narrow units=units kernel=1 bias=false norm=batch activation=none
  }
}
