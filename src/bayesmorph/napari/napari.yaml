name: bayesmorph
display_name: bayesmorph
categories: [Segmentation]
contributions:
  commands:
    - id: bayesmorph.panel
      title: Segment, paint and clean
      python_name: bayesmorph.napari.panel:Panel
  widgets:
    - command: bayesmorph.panel
      display_name: Segment
